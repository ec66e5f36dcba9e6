function diffView(diff) {
  const kind = (line) => ({ "+": "added", "-": "removed", "@": "faint" })[line[0]] ?? "";
  return html("pre", {}, diff.split("\n").map((line) => html("span", { class: kind(line) }, `${line}\n`)));
}

function stepView({ role, text, reasoning, actions = [] }, title) {
  const words = text ? html("div", { class: "text" }, text) : null;
  if (role === "system") return folded("System prompt", words);
  return html("div", { class: `step ${role}` },
    title && html("h3", {}, title),
    reasoning ? folded("Reasoning", html("div", { class: "text faint" }, reasoning)) : null,
    words,
    actions.map(([command, output]) => [
      command && html("pre", { class: "command" }, `$ ${command}`),
      output ? html("pre", {}, output) : null,
    ]),
  );
}

function branchView({ state, failures, comparison }) {
  const kept = comparison?.preferred ?? "default";
  const side = (name) => html("div", {},
    html("h3", {}, name === kept ? `${name}, kept` : name), comparison[name].map((step) => stepView(step)));
  return html("div", { class: "step branch" },
    html("h3", {}, `${comparison ? "Branch point" : "Candidates sampled"}: ${state}`),
    comparison && [
      html("p", {}, comparison.evidence),
      folded(`Both branches. The ${kept} went on`, html("div", { class: "columns" }, ["default", "alternative"].map(side))),
    ],
    failures.map(faint),
  );
}

function trajectoryView({ steps, turns, tags, occasions }) {
  const tagsLeft = [...tags];
  const turnEnd = (turn, number) => {
    const action = turn.decision?.action;
    const labels = action && action !== "no-op" ? tagsLeft.shift() : null;
    return html("div", { class: "step user" },
      html("h3", {}, `End of turn ${number + 1}: ${turn.stop.replaceAll("_", " ")}`),
      turn.diff ? folded("What it changed", diffView(turn.diff)) : null,
      action && faint(`Simulated user: ${action}${labels ? ` (${labels.join(", ")})` : ""}. ${turn.decision.reasoning}`),
    );
  };
  const endsBefore = (place) => turns.map((turn, number) =>
    (turns[number + 1]?.first_step ?? steps.length) === place && turnEnd(turn, number));
  let number = 0;
  return section("Trajectory", steps.map((step, place) => [
    endsBefore(place),
    occasions.filter((occasion) => occasion.step === place).map(branchView),
    stepView(step, step.role === "agent" ? `Step ${++number}` : "User"),
  ]), endsBefore(steps.length));
}

function judgeView({ goals, findings }) {
  return section("Judge", table(["Met", "Weight", "Goal and evidence"], goals.map(({ id, goal, weight }) => {
    const finding = findings.findLast((found) => found.id === id);
    const mark = html("span", { class: finding?.met ? "resolved" : "unresolved" }, finding?.met ? "yes" : "no");
    return [mark, weight.toFixed(2), [goal, finding && faint(finding.evidence)]];
  })));
}

function testsView({ verdict, log }) {
  const tallies = ["fail_to_pass", "pass_to_pass"].filter((name) => verdict?.[name]).map((name) => {
    const { passed = [], failed = [], absent = [] } = verdict[name];
    const missed = [...failed, ...absent];
    return [
      html("p", {}, `${name.replaceAll("_", " ")}: ${passed.length} of ${passed.length + missed.length}`),
      missed.length > 0 && html("pre", { class: "unresolved" }, missed.join("\n")),
    ];
  });
  return section("Tests", tallies, log ? html("pre", {}, log) : faint("They printed nothing."));
}

function renderEvents(title, events, className) {
  const lines = events.map(({ summary }) => html("p", { class: `text ${className}` }, summary));
  return lines.length > 0 && section(title, lines);
}

function renderFiles({ directory, listing }) {
  const rows = listing.files.map(({ path, size_bytes }) =>
    [html("span", { class: "text" }, path), size_bytes.toLocaleString("en")]);
  return section("Files",
    faint(`In ${directory} of the run directory.`),
    table(["Path", "Bytes"], rows),
    listing.omitted_count > 0 && faint(`${listing.omitted_count} more are not listed.`),
  );
}

function trialView(run, trial) {
  const { result, label, patch, judgement, confirmed, suspicious, events, refused } = trial;
  const notes = [...confirmed.map((access) => `Confirmed: ${access}`), ...suspicious];
  const causes = events.filter((event) => event.is_possible_cause);
  const otherEvents = events.filter((event) => !event.is_possible_cause);
  const connections = refused.map(([host, port, reason, count]) => [port ? `${host}:${port}` : host, reason, count]);
  return [
    html("h1", {}, `${result.task}, attempt ${result.attempt} `, html("span", { class: kindOf(label) }, label)),
    faint(`${run.name}: ${result.error ?? result.detail}. ${result.steps} steps. ${run.conditions}`),
    html("div", { class: "columns" }, trajectoryView(trial), html("div", {},
      renderEvents("Possible causes", causes, "error"),
      judgement && judgeView(judgement),
      section("Diff", patch ? diffView(patch) : faint("Nothing was changed.")),
      testsView(trial),
      renderEvents(causes.length ? "Other events" : "Events", otherEvents, ""),
      section("Audit", notes.length ? notes.map((note) => html("p", { class: "text error" }, note)) : faint("No findings.")),
      section("Refused to the agent", refused.length ? table(["To", "Why", "Times"], connections) : faint("None.")),
      renderFiles(trial),
    )),
  ];
}

