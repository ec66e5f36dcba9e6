const ROWS_AT_ONCE = 200;
const REFRESH_MILLIS = 2000;
const FILTERS = {
  "All tasks": () => true,
  "With a resolved trial": (kinds) => kinds.has("resolved"),
  "Never resolved": (kinds) => !kinds.has("resolved"),
  Mixed: (kinds) => kinds.has("resolved") && kinds.has("unresolved"),
  "With an error": (kinds) => kinds.has("error"),
};

const isServed = !document.getElementById("overview");
const state = { overview: null, search: "", filter: 0, rows: ROWS_AT_ONCE, pair: [0, 1] };
const kindOf = (label) => label.split(" ").at(-1);

async function load(path, id) {
  if (isServed) {
    const reply = await fetch(path);
    if (!reply.ok) throw new Error(await reply.text());
    return reply.text();
  }
  const element = document.getElementById(id);
  if (!element) throw new Error("This file had no room for that trial. `cordon view` shows it.");
  const packed = Uint8Array.from(atob(element.textContent), (byte) => byte.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function prepare(overview) {
  for (const run of overview.runs) {
    run.trials = run.trials.map(([task, attempt, label, score, correction, dollars, tokens], place) =>
      ({ task, attempt, label, score, correction, dollars, tokens, place }));
    run.byTask = Map.groupBy(run.trials, (trial) => trial.task);
    run.planned = new Map(run.tasks);
  }
  overview.tasks = [...new Set(overview.runs.flatMap((run) => [...run.planned.keys()]))];
  return overview;
}

function cells(run, index, task) {
  return Array.from({ length: run.planned.get(task) ?? 0 }, (_, before) => {
    const trial = run.byTask.get(task)?.find(({ attempt }) => attempt === before + 1);
    if (!trial) return html("span", { class: "cell", title: "unfinished" }, "…");
    const href = `#${new URLSearchParams({ run: index, task, attempt: trial.attempt })}`;
    const text = { 0: "✗", 1: "✓", null: "!" }[trial.score] ?? trial.score.toFixed(2);
    return html("a", { href, class: `cell ${kindOf(trial.label)}`, title: trial.label }, text);
  });
}

function grid({ runs, tasks }) {
  const accepts = Object.values(FILTERS)[state.filter];
  const kinds = (task) => new Set(runs.flatMap((run) => run.byTask.get(task) ?? []).map(({ label }) => kindOf(label)));
  const found = tasks.filter((task) => task.toLowerCase().includes(state.search.toLowerCase()) && accepts(kinds(task)));
  const rows = found.slice(0, state.rows).map((task) => [task, ...runs.map((run, index) => cells(run, index, task))]);
  const more = html("button", { onclick: () => change({ rows: state.rows + 5 * ROWS_AT_ONCE }) }, "Show more");
  return [
    table(["Task", ...runs.map((run) => run.name)], rows),
    faint(`${rows.length} of ${found.length} tasks`),
    rows.length < found.length && more,
  ];
}

function transitions({ runs }) {
  const [from, to] = state.pair;
  const { pass_to_pass, pass_to_fail, fail_to_pass, fail_to_fail } = runs[from].transitions[to];
  const names = runs.map((run) => run.name);
  return [
    choice("From", names, from, (run) => change({ pair: [run, to] })),
    choice("To", names, to, (run) => change({ pair: [from, run] })),
    table(["", `Passes in ${names[to]}`, `Fails in ${names[to]}`], [
      [`Passes in ${names[from]}`, pass_to_pass, pass_to_fail],
      [`Fails in ${names[from]}`, fail_to_pass, fail_to_fail],
    ]),
  ];
}

// These stay in the page while their contents change, so that typing is not interrupted.
const parts = { results: html("div", {}), grid: html("div", {}), transitions: html("div", {}) };
const overviewPage = html("div", {}, parts.results, parts.transitions, section("Trials",
  html("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task", oninput: ({ target }) => change({ search: target.value }) }),
  choice("Show", Object.keys(FILTERS), 0, (filter) => change({ filter })),
  parts.grid,
));
const show = (node, ...children) => node.replaceChildren(html("div", {}, children));

function change(changes) {
  const { overview } = Object.assign(state, changes);
  if (changes.overview) {
    const [headings, ...rows] = overview.table;
    const results = section("Results", table(headings, rows, "results"), faint(`${overview.notes.join(". ")}.`));
    const [eventHeadings, ...eventRows] = overview.events;
    const events = eventRows.length > 0 && section("Events", table(eventHeadings, eventRows));
    show(parts.results, results, plots(overview.runs), events);
  }
  if (overview.runs.length > 1) show(parts.transitions, section("Transitions", transitions(overview)));
  show(parts.grid, grid(overview));
}

async function navigate() {
  const [main, wanted] = [document.querySelector("main"), new URLSearchParams(location.hash.slice(1))];
  const run = state.overview.runs[wanted.get("run")];
  const trial = run?.byTask.get(wanted.get("task"))?.find(({ attempt }) => attempt == wanted.get("attempt"));
  if (!trial) return main.replaceChildren(overviewPage);
  try {
    show(main, trialView(run, JSON.parse(await load(`trial?${wanted}`, `trial-${wanted.get("run")}-${trial.place}`))));
  } catch (error) {
    show(main, section("Not available", error.message));
  }
  scrollTo(0, 0);
}

async function follow() {
  const status = document.getElementById("status");
  for (let last = null; ; await new Promise((resume) => setTimeout(resume, REFRESH_MILLIS))) {
    try {
      const text = await load("overview", "overview");
      if (text !== last) change({ overview: prepare(JSON.parse(text)) });
      if (last === null) navigate();
      last = text;
      status.textContent = isServed ? "live" : "";
    } catch (error) {
      status.textContent = `not updating: ${error.message}`;
    }
    if (!isServed) return;
  }
}

addEventListener("hashchange", navigate);
follow();
