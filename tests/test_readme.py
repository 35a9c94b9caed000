"""The README's examples, run as they are written."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

from tests.support.sandbox import BIN, script, write
from tests.support.sessions import Session
from tests.support.shells import LOAD_WCD
from tests.support.terminal import Terminal
from tests.support.users import needs_program
from tools import draw_readme, draw_speed_chart

PROJECT = Path(__file__).parents[1]
README = (PROJECT / "README.md").read_text()
DAY, INSTALLING, SETTING_UP, STARTING, LOOKING, REWINDING, LANDING, TIDYING, SCRIPTING = (
    block.splitlines() for block in re.findall(r"```sh\n(.*?)```", README, re.S)
)


def test_make_run(box, repo):
    assert any(line.startswith("make run") for line in INSTALLING)
    # With the environment that this suite runs in, and not a new one.
    made = box.run("make", "-C", PROJECT, "run", f"REPO={repo}", f"BIN={BIN}", "-o", ".venv/.ready")
    assert '"state":"CLEAN"' in made.stdout
    assert "clear" in made.stdout.partition("$ worktreectl verdict")[2].lower()


def test_after_setting_up_the_day_ends_with_a_checked_landing(box, repo, client):
    box.commit(repo, "Makefile", "test:\n\ttest -f login\n")
    script(box.root / "bin/claude", "echo work > login; git add login; git commit -qm Login")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    lines = "\n".join([*SETTING_UP, *DAY])
    terminal = Terminal(box, repo, "bash", "-ec", lines, env={"GIT_PAGER": "cat"})
    terminal.expect("[y/N]")
    terminal.type("y\n")
    assert terminal.finish() == 0, terminal.shown
    assert re.search("ready to land.*work.*check passed", terminal.shown, re.S), terminal.shown
    assert (repo / "login").exists()


def test_the_commands_that_start_a_task(box):
    repo, origin = box.clone()
    requested = box.git(repo, "commit-tree", "-p", "HEAD", "-m", "requested", "HEAD^{tree}")
    box.git(repo, "push", "-q", origin, f"{requested}:refs/pull/42/head")
    write(repo / ".env", "SECRET=1\n")
    write(repo / "f", "begun\n")
    script(box.root / "bin/claude", "pwd; cat .env")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    lines = [LOAD_WCD["bash"], *STARTING, "git rev-parse HEAD"]
    ran = box.run("bash", "-ec", "\n".join(lines), cwd=repo)
    trees = repo / ".claude/worktrees"
    assert ran.stdout.splitlines() == [f"{trees}/search", "SECRET=1", f"{trees}/idea", requested]
    assert ((repo / "f").read_text(), (trees / "idea/f").read_text()) == ("one\n", "begun\n")


def test_the_commands_that_show_who_needs_you(box, repo, client):
    session = Session(box, box.worktree(repo, "login"))
    session.prompt()
    session.ask_permission()
    expected = {
        "watch": "claude waiting",
        "wait": "login waiting",
        "statusline": "1 waiting",
    }
    for line in LOOKING:
        argv = line.partition("#")[0].split()
        terminal = Terminal(box, repo, *argv, env={"GIT_PAGER": "cat"})
        terminal.expect(expected.pop(argv[1]))
        if argv[1] == "watch":
            terminal.type("q")
        assert terminal.finish() == 0
    assert not expected


def test_the_commands_that_take_back_a_turn(box, repo, client):
    session = Session(box, login := box.worktree(repo, "login"))
    session.prompt()
    session.run("sed -i s/one/wrecked/ f")
    session.finish_turn()
    showing, rewinding = (box.ctl(repo, *line.partition("#")[0].split()[1:]) for line in REWINDING)
    assert ("+wrecked" in showing.stdout, rewinding.status) == (True, 0)
    assert (login / "f").read_text() == "one\n"


def test_the_commands_that_land_the_work(box, repo, client):
    box.commit(repo, "Makefile", "test:\n\ttest -f login\n")
    box.git(repo, "config", "worktreed.check", "make test")
    box.commit(login := box.worktree(repo, "login"), "login")
    before = box.commit(repo, "meanwhile")
    *landing, undoing = LANDING
    said = box.run("bash", "-ec", "\n".join(landing), cwd=repo)
    assert ("Rebased login" in said.stdout, "check passed" in said.stdout) == (True, True)
    assert ((repo / "login").exists(), login.exists()) == (True, False)
    box.run("bash", "-ec", undoing.replace("@12", said.stderr.split()[-1]), cwd=repo)
    assert (box.git(repo, "rev-parse", "main"), (login / "meanwhile").exists()) == (before, True)


def test_the_commands_for_scripts_and_those_that_clean_up(box, repo, client):
    idea = box.worktree(repo, "idea")
    merged = Path(client.call("create", path=repo, branch="done")["path"])
    box.commit(merged)
    box.git(repo, "merge", "-q", "done")
    shell, login, said = box.stand_in(repo, "sh"), repo / ".claude/worktrees/login", {}
    for line in (*SCRIPTING, *TIDYING):
        command, _, comment = line.partition(" # ")
        name = re.search(r"worktreectl (\w+)", command)[1]
        if name == "rescue":
            shell.ctl("claim")
            write(login / "notes", "precious\n")
            client.call("daemon.settle")
            box.git(login, "clean", "-fdq")
        assert shell.tell(f"{command} > ~/said 2>&1; echo $?") == "0", (
            box.home / "said"
        ).read_text()
        said[name] = (box.home / "said").read_text()
        if comment.startswith("{"):
            assert json.loads(said[name]) == json.loads(comment)
        if name == "cleanup":
            assert not merged.exists()
    assert "VERDICT=clear" in said["verdict"]
    assert "fix/login" in said["list"]
    assert (login / "notes").read_text() == "precious\n"
    assert ((merged / "g").exists(), idea.exists()) == (True, False)


@needs_program("tmux")
def test_a_real_run_draws_its_table_and_a_picture_that_needs_nothing_else(box):
    draw_readme.main(box.root)
    for folder in (box.root, PROJECT):
        table = draw_readme.STATUS_BLOCK.search((folder / "README.md").read_text())[0]
        picture = (folder / "docs/dashboard.svg").read_text()
        words = " ".join("".join(ElementTree.fromstring(picture).itertext()).split())
        for text in ("codex waiting", "conflicts with main", "+296 -4 *1", "ready to land"):
            assert text in table
            assert text in words
        paths_and_addresses = re.findall(r"[\w:~]*/[\w.]*/[\w./]*", picture)
        assert paths_and_addresses == [
            "http://www.w3.org/2000/svg",
            "~/shop/.claude/worktrees/login",
        ]


def test_the_chart_of_speed_has_not_drifted():
    chart, page = PROJECT / "docs/speed.svg", (PROJECT / "docs/performance.md").read_text()
    if os.environ.get("UPDATE_DOCS"):
        chart.write_text(draw_speed_chart.draw(page))
    assert chart.read_text() == draw_speed_chart.draw(page), "run `make docs`"


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    pages = list(PROJECT.glob("docs/*.md"))
    assert all(f"(docs/{page.name})" in README for page in pages)
    for page in (*pages, *PROJECT.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            assert not anchor or anchor in anchors(target), (page, file, anchor)
