"""A session's task, which is the only text of a prompt that worktreed keeps."""

import pytest

from tests.agents.recorded_session import RecordedSession
from tests.support.oracle import files_containing
from tests.support.recorded_events import load_turns

SECRET = "a-secret-plan"


def files_with(box, text):
    """All that worktreed can write lies in the sandbox: its state, its log and the repository."""
    return files_containing(box.root, text)


@pytest.mark.parametrize(
    ("prompt", "task"),
    [
        ("Fix the login\nIt fails.", "Fix the login"),
        ("\n  Fix\tit \r\nnow", "Fix it"),
        ("é" * 81, "é" * 80),
        ("<hook_context>Others\nare here.</hook_context>\n\nFix it", "Fix it"),
        ("[red]#(touch x) $(touch x) %s", "[red]#(touch x) $(touch x) %s"),
        ("\x1b[2J\x07\x9b\u202eok", r"\x1b[2J\x07\u009b\u202eok"),
        ("\x1b" * 80, r"\x1b" * 20),
        ("half \ud83d", r"half \ud83d"),
        (" \n", None),
        (["not text"], None),
    ],
)
def test_the_task_is_the_first_line_of_the_first_prompt_as_plain_text(box, repo, prompt, task):
    session = RecordedSession(box, repo, "gemini")
    session.send("prompt", prompt=prompt)
    session.send("stop", "prompt")
    assert (session.listed()["task"], session.state) == (task, "working")
    assert not (repo / "x").exists()


def test_only_the_first_line_of_a_prompt_is_kept(box, repo):
    session = RecordedSession(box, repo, "claude")
    session.send("prompt", prompt=f"the-first-line\n{SECRET}")
    session.send("stop", last_assistant_message=SECRET)
    assert files_with(box, SECRET) == []
    session.send("end")
    assert [path.name for path in files_with(box, "the-first-line")] == ["1.prompt"]


def test_without_snapshots_only_the_task_is_kept_and_not_after_the_session(box, repo):
    box.git(repo, "config", "worktreed.snapshots", "false")
    session = RecordedSession(box, repo, "claude")
    session.send("prompt", prompt=f"the-first-line\n{SECRET}")
    session.send("stop", "prompt", prompt=SECRET, last_assistant_message=SECRET)
    assert files_with(box, SECRET) == []
    assert files_with(box, "the-first-line") == [box.state / f"sessions/{session.host.pid}"]
    session.send("end")
    assert files_with(box, "the-first-line") == []


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "copilot"])
def test_with_prompts_off_no_text_is_stored_or_shown(box, repo, agent):
    box.git(repo, "config", "--global", "worktreed.prompts", "false")
    session = RecordedSession(box, repo, agent)
    session.send("prompt", prompt=SECRET)
    assert (session.listed()["task"], session.state) == (None, "working")
    assert files_with(box, SECRET) == []
    session.send("start", *load_turns(agent), prompt=SECRET, initial_prompt=SECRET)
    for command in ("list", "status", "doctor", "verdict"):
        assert SECRET not in repr(box.ctl(repo, command, "--json"))
    assert files_with(box, SECRET) == []


def test_turning_prompts_off_hides_a_task_at_once_and_erases_it_at_the_next_prompt(box, repo):
    session = RecordedSession(box, repo, "claude")
    session.send("prompt", prompt=SECRET)
    assert session.listed()["task"] == SECRET
    box.git(repo, "config", "worktreed.prompts", "false")
    assert session.listed()["task"] is None
    session.send("prompt")
    assert files_with(box, SECRET) == []


def test_a_mistyped_setting_keeps_no_prompt_and_says_so(box, repo):
    box.git(repo, "config", "worktreed.prompts", "flase")
    session = RecordedSession(box, repo, "claude")
    session.send("prompt", prompt=SECRET)
    assert (session.listed()["task"], session.state) == (None, "working")
    assert files_with(box, SECRET) == []
    warning = (
        "worktreed.prompts is set to 'flase', but must be true or false; "
        "for now, no text of a prompt is kept"
    )
    assert warning in box.ctl(repo, "status").stderr
    assert warning in box.ctl(repo, "list").stdout
    box.git(repo, "config", "worktreed.prompts", "false")
    assert box.ctl(repo, "status").stderr == ""
