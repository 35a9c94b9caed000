"""The README's examples, run as they are written."""

import json
import re
from pathlib import Path

from tests.support.sandbox import BIN, script, write

PROJECT = Path(__file__).parents[1]
README = (PROJECT / "README.md").read_text()
SETTING_UP, TOUR = (block.splitlines() for block in re.findall(r"```sh\n(.*?)```", README, re.S))


def test_make_run(box, repo):
    assert any(line.startswith("make run") for line in SETTING_UP)
    # With the environment that this suite runs in, and not a new one.
    made = box.run("make", "-C", PROJECT, "run", f"REPO={repo}", f"BIN={BIN}", "-o", ".venv/.ready")
    assert '"state":"CLEAN"' in made.stdout
    assert "clear" in made.stdout.partition("$ worktreectl verdict")[2].lower()


def test_the_tour(box, repo, client):
    script(box.root / "bin/claude", "echo $PWD > ~/agent-ran-in")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    merged = Path(client.call("create", path=repo, branch="done")["path"])
    box.commit(merged)
    box.git(repo, "merge", "-q", "done")
    shell, login, said = box.stand_in(repo, "sh"), repo / ".claude/worktrees/login", {}
    for line in TOUR:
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
    assert (box.home / "agent-ran-in").read_text() == f"{login.with_name('ui')}\n"
    assert "VERDICT=clear" in said["verdict"]
    assert "fix/login" in said["list"]
    assert (login / "notes").read_text() == "precious\n"
    assert (merged / "g").exists()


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
