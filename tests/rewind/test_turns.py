"""How turns are marked, listed, shown and expired."""

import json
import os

import pytest

from tests.rewind.turns import Scene, files_in
from tests.support.hooks import event, send
from tests.support.oracle import contents
from tests.support.sandbox import script, spy_on_git, write
from tests.support.sessions import Session
from tests.support.snapshots import doctor_findings
from tests.support.waiting import wait_for_change
from worktreed.rewind.marks import MAX_TURNS


def marks(box):
    return sorted(box.state.glob("snapshots/turns/*/*[0-9]"), key=lambda path: int(path.name))


def test_the_list_has_each_turn_with_its_prompt_and_how_much_it_changed(scene):
    scene.turn("echo 2 > f; echo g > g", "add g\nand more")
    scene.turn("git add g; git commit -qam both", "commit it \x1b[2J")
    scene.turn("rm f", "tidy up")
    scene.rewind()
    rows = [line.split(maxsplit=3) for line in scene.ctl("rewind", "--list").stdout.splitlines()]
    assert [(row[0], row[3].split()) for row in rows[1:]] == [
        ("4", ["1", "(a", "rewind)"]),
        ("3", ["claude", "1", "tidy", "up"]),
        ("2", ["claude", "0", "commit", "it", "\\x1b[2J"]),
        ("1", ["claude", "2", "add", "g"]),
    ]


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_each_agents_prompt_marks_a_turn(box, repo, agent):
    Session(box, repo, format=agent).prompt("go")
    [turn] = box.ctl(repo, "rewind", "--list", "--json").json["turns"]
    assert (turn["agent"], turn["prompt"], turn["sharedWith"]) == (agent, "go", [])


def test_no_prompt_is_kept_or_shown_if_the_setting_forbids_it(box, repo, scene):
    scene.turn("true", "an earlier one")
    box.git(repo, "config", "worktreed.prompts", "false")
    scene.turn("true", "a secret plan")
    assert [each["prompt"] for each in scene.turns()] == [None, None]
    assert list(marks(box)[0].parent.glob("*.prompt")) == []


@pytest.mark.parametrize("daemon", [True, False])
def test_a_session_that_goes_to_work_in_a_worktree_marks_its_turn_there(box, repo, daemon):
    if not daemon:
        box.env["WORKTREED_NO_DAEMON"] = "1"
    session, tree = Session(box, repo), box.worktree(repo)
    write(tree / "notes")
    start = files_in(tree)
    session.prompt()
    session.run("sed -i s/one/two/ f", cwd=tree)
    session.write(tree / "new")
    session.finish_turn()
    listed = box.ctl(tree, "rewind", "--list", "--json").json["turns"]
    assert [(each["cause"], each["files"]) for each in listed] == [("arrival", 2)]
    assert (box.ctl(tree, "rewind").status, files_in(tree)) == (0, start)


def test_a_prompt_after_a_rest_does_not_walk_the_checkout_again(box, repo):
    calls = spy_on_git(box)
    client, scene = box.serve(), Scene(box, repo)
    client.warm(repo)
    scene.turn("echo edited > f")
    assert "--ignored" in calls.read_text()
    client.call("daemon.settle")
    calls.write_text("")
    start = scene.turn("echo again > f")
    assert "--ignored" not in calls.read_text()
    scene.rewind()
    assert files_in(repo) == start


def test_commands_and_subagents_begin_no_further_turn(repo, scene):
    scene.session.prompt()
    scene.session.run("touch a")
    (subagent := scene.session.subagent()).prompt()
    subagent.write(repo / "b")
    assert [(each["cause"], each["files"]) for each in scene.turns()] == [("prompt", 2)]


def test_a_turn_that_could_not_be_marked_says_so_and_is_not_passed_over(box, repo, scene):
    scene.turn("echo first > f")
    box.git(repo, "config", "filter.broken.clean", script(box.root / "broken", "exit 1"))
    scene.sh("git config filter.broken.required true; echo two > f")
    write(repo / ".git/info/attributes", "f filter=broken\n")
    given = event("UserPromptSubmit", repo, scene.session.id, prompt="go")
    answer = send(box, scene.session.host, given).json
    assert "this turn cannot be rewound" in answer["systemMessage"]
    (repo / ".git/info/attributes").unlink()
    scene.session.finish_turn()
    assert "this turn cannot be rewound" in doctor_findings(box, repo)
    assert "the files at the start of turn 2 are unknown" in scene.refusal()
    assert "(files unknown: git status failed" in scene.ctl("rewind", "--list").stdout
    assert scene.rewind("--to", "1")["restored"] == ["f"]


def test_a_damaged_mark_is_named_and_is_not_passed_over(box, scene):
    scene.turn("echo first > f")
    scene.turn("echo second > f")
    marks(box)[-1].write_text("")
    assert "turn 2 are unknown: its mark is damaged" in scene.refusal()
    assert "turn 2 is left out" in scene.ctl("rewind", "--list").stderr


def test_a_mark_of_a_newer_release_is_left_as_it_is(box, scene):
    scene.turn("rm f")
    marks(box)[0].write_text('{"format": 2}')
    assert "which a newer worktreed wrote" in scene.refusal()


def test_only_the_newest_turns_are_kept(box, scene):
    scene.turn("true")
    first = json.loads(marks(box)[0].read_text())
    for number in range(2, MAX_TURNS + 1):
        marks(box)[0].with_name(str(number)).write_text(json.dumps(first | {"number": number}))
    scene.turn("true")
    assert [each["turn"] for each in scene.turns()] == list(range(MAX_TURNS + 1, 1, -1))


def test_turns_expire_with_the_snapshots(box, scene):
    scene.turn("echo first > f")
    scene.turn("echo second > f")
    old = json.loads((file := marks(box)[0]).read_text())
    file.write_text(json.dumps(old | {"time": old["time"] - old["keepS"] - 60}))
    assert "has no turn 1" in scene.refusal("--to", "1")
    assert [scene.ctl("daemon", each).status for each in ("stop", "start")] == [0, 0]
    wait_for_change(file.parent, lambda: sorted(os.listdir(file.parent)) == ["2", "2.prompt"])


def test_the_diff_of_a_turn_is_a_patch_from_its_start_to_the_next(box, repo, scene):
    write(repo / "notes", "before any turn\n")
    scene.turn("echo first >> notes; mv f renamed; ln -s notes link; printf '\\0' > binary")
    after_first = scene.turn("git add -A; git commit -qm all; chmod +x notes; rm link")
    before = contents(repo / ".git")
    assert scene.ctl("diff", "--turn", "--name-only").stdout == "link\nnotes\n"
    patch = scene.ctl("diff", "--turn", "1").stdout
    assert "+first\n" in patch
    assert "+before any turn" not in patch
    assert "rename from f\n" in patch
    assert contents(repo / ".git") == before
    scene.rewind("--to", "1")
    box.git(repo, "apply", stdin=patch)
    assert files_in(repo) == after_first


def test_the_diff_of_a_turn_applies_gits_line_endings(box, repo, scene):
    box.commit(repo, ".gitattributes", "*.bat eol=crlf\n")
    box.commit(repo, "run.bat", "a\r\nb\r\n")
    scene.turn("printf 'c\\r\\n' >> run.bat")
    shown = scene.ctl("diff", "--turn", "--json").json
    assert (shown["turn"], shown["added"], shown["deleted"]) == (1, 1, 0)


def test_the_diff_of_a_turn_names_what_it_leaves_out(box, client, repo):
    box.git(repo, "config", "worktreed.snapshotFileSize", "1k")
    (scene := Scene(box, repo)).turn("seq 1000 > big; rm f")
    shown = client.call("diff", path=repo, turn="latest")
    assert [each["path"] for each in shown["files"]] == ["f"]
    assert shown["warnings"] == ["left out big: over worktreed.snapshotFileSize"]
    assert "left out big" in scene.ctl("diff", "--turn").stderr
    assert "has no turn 5" in scene.ctl("diff", "--turn", "5").stderr
    assert "'repo' is not a number" in scene.ctl("diff", "--turn", "repo").stderr


def test_the_diff_of_a_turn_has_an_unsaved_edit_of_an_empty_file_under_sha256(box):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    repo = box.repo("long", "--object-format=sha256")
    box.commit(repo, "empty", "")
    (scene := Scene(box, repo)).session.prompt("fill it")
    write(repo / "empty", "work\n")
    shown = scene.ctl("diff", "--turn", "--json").json
    assert [each["path"] for each in shown["files"]] == ["empty"]
