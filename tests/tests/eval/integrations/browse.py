"""Looks at the runs in this directory through both forms of the page. Takes a folder for screenshots."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

RUNS = ["good", "bad", "collected"]


def photograph(page: Page, name: str) -> None:
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
        page.screenshot(path=f"{sys.argv[1]}/{name}-{scheme}.png", full_page=True)


def shows(page: Page, *texts: str) -> None:
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def tour(page: Page, url: str) -> None:
    page.goto(url)
    shows(page, "PASS@1", "100.0 [", "Score against correction", "Tasks solved", "Passes in good02")
    photograph(page, "overview")
    cells = page.locator("a.cell")
    page.get_by_label("Show").select_option("Mixed")
    expect(cells).to_have_count(4)
    page.get_by_label("Show").select_option("All tasks")
    page.get_by_label("Find a task").fill("TINY")
    cells.click()
    shows(
        page, "Branch point: read", "CANARY evidence", "alternative, kept", "fail to pass: 1 of 1"
    )
    photograph(page, "branch")
    page.go_back()
    page.get_by_label("Find a task").fill("")
    cells.first.click()
    shows(page, "</script><img src=x", "redirect (request, correction)", "End of turn 2", "+42")
    shows(page, "I looked.", "github.com")
    shows(page, "trials/task/1 of the run directory", "trajectory.json")
    photograph(page, "trial")
    assert page.title() == "Cordon" and page.locator("img").count() == 0


def check_events(page: Page) -> None:
    """Gives a failed trial a kill, a refusal and a file whose names are markup."""
    markup = "<img src=x>"
    trial = Path("bad/trials/task/1")
    result = json.loads((trial / "result.json").read_text())
    result["kills"] = [{"phase": "tests", "resource": "memory", "kill_count": 2}]
    result["refusals"] = [{"phase": "tests", "target": markup, "request_count": 1}]
    result["adjustments"] = [{"kind": "host_allowed", "detail": "example.test"}]
    (trial / "result.json").write_text(json.dumps(result))
    (trial / "artifacts").mkdir(exist_ok=True)
    (trial / "artifacts" / markup).write_text("12345")
    subprocess.run(["cordon", "report", "bad", "--html", "events.html"], check=True)

    page.goto(Path("events.html").resolve().as_uri())
    shows(page, "bad11tests_killed: memory", f"bad11tests_refused: {markup}")
    page.locator("a.cell").first.click()
    causes = page.locator("section", has_text="Possible causes")
    expect(causes).to_contain_text("tests_killed: memory (2 times)")
    expect(causes).to_contain_text(f"tests_refused: {markup}")
    expect(causes).not_to_contain_text("host_allowed")
    shows(page, "host_allowed: example.test", f"artifacts/{markup}5")
    photograph(page, "events")
    assert page.locator("img").count() == 0


with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    errors: list[object] = []
    page.on("pageerror", lambda error: errors.append(error))
    subprocess.run(["cordon", "report", *RUNS, "--html", "page.html"], check=True)
    tour(page, Path("page.html").resolve().as_uri())

    with subprocess.Popen(["cordon", "view", *RUNS], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip() if server.stdout else ""
            tour(page, url)
            assert page.request.get(f"{url}overview").ok
            assert page.request.get(f"{url}../overview").status == 404
            page.go_back()
            Path("good/trials/task/2/result.json").unlink()
            shows(page, "lacks 1 trial")
        finally:
            server.kill()
    check_events(page)
    assert not errors, errors
