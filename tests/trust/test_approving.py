"""Who can approve a repository's commands, what they are shown, and how far an approval goes."""

import re
import shlex
import shutil
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.client import RpcError
from tests.support.doctor import findings
from tests.support.hooks import ask
from tests.support.person import QUESTION, Screen, approve, at_terminal, states
from tests.support.sandbox import write
from worktreed.cli.trust_text import command_rows

NEITHER = {"setup": "unapproved", "teardown": "unapproved"}
BOTH = {"setup": "approved", "teardown": "approved"}
# This runs a program on a terminal of its own, and answers yes to its question.
SAYS_YES = """
import os, pty, sys
pid, terminal = pty.fork()
if not pid:
    os.execvp(sys.argv[1], sys.argv[1:])
shown = b""
try:
    while chunk := os.read(terminal, 4096):
        shown += chunk
        if shown.endswith(b"[y/N] "):
            os.write(terminal, b"y\\n")
except OSError:
    pass
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), shown)
"""


def saying_yes(box, *argv):
    return [sys.executable, str(write(box.root / "says_yes.py", SAYS_YES)), *argv]


@pytest.mark.parametrize(
    ("keys", "status", "after"),
    [("y\n", 0, BOTH), ("n\n", 1, NEITHER), ("\n", 1, NEITHER), ("\x04", 1, NEITHER)],
)
def test_trust_shows_the_commands_and_only_yes_approves(box, repo, commands, keys, status, after):
    file = commands.write(setup="pnpm build", teardown="make down")
    terminal = at_terminal(box, repo, "trust").answer(keys)
    assert terminal.finish() == status
    assert [t for t in (str(file), "| pnpm build", "| make down") if t not in terminal.shown] == []
    assert states(box, repo) == after


def test_trust_in_a_worktree_approves_the_main_checkouts_text(box, repo, commands):
    commands.write(setup="from main")
    commands.write(tree := box.worktree(repo), setup="from the branch")
    terminal = at_terminal(box, tree, "trust").answer("y\n")
    assert terminal.finish() == 0
    assert ("from main" in terminal.shown, "the branch" in terminal.shown) == (True, False)


def test_with_nothing_to_approve_nothing_is_asked(box, repo):
    terminal = at_terminal(box, repo, "trust")
    assert terminal.finish() == 0
    assert "There are no commands" in terminal.shown


def test_a_piped_yes_approves_nothing(box, repo, commands):
    commands.write_both()
    ran = box.run_detached("sh", "-c", "echo y | worktreectl trust --no-daemon", cwd=repo)
    assert (ran.status, ran.code, states(box, repo)) == (1, "NOT_TRUSTED", NEITHER)
    assert "needs a terminal" in ran.stderr


@pytest.mark.parametrize("args", [["trust"], ["create", "x", "--setup"]])
@pytest.mark.parametrize("typed", ["y\ny\n", "y"])
def test_keys_typed_ahead_approve_nothing(box, repo, commands, args, typed):
    commands.write_both()
    terminal = Screen(box)
    terminal.type(typed)
    terminal.expect("y")
    terminal.start(box, repo, *args).answer("\n").finish()
    assert (states(box, repo), commands.ran) == (NEITHER, [])


def test_control_c_at_the_question_approves_nothing(box, repo, commands, mode):
    commands.write_both()
    terminal = at_terminal(box, repo, "create", "x", "--setup", *mode)
    terminal.expect(QUESTION)
    terminal.process.terminate(signal.SIGINT)
    assert terminal.finish() == 130
    assert "to resume: worktreectl setup" in terminal.shown
    assert (states(box, repo), commands.ran) == (NEITHER, [])


def test_a_background_job_is_not_stopped_by_a_question(box, repo, commands):
    commands.write_both()
    job = "set -m; worktreectl create x --setup --no-daemon & wait $!"
    ran = box.run_detached(*saying_yes(box, "bash", "-c", job), cwd=repo)
    assert ran.stdout.startswith("0 ")
    assert "skipped commands.setup" in ran.stdout


def test_an_agent_cannot_approve_even_on_a_terminal_of_its_own(box, repo, commands):
    commands.write_both()
    agent = box.stand_in(repo)
    assert "runs under claude" in agent.ctl("trust").stderr
    said = agent.tell(shlex.join(saying_yes(box, "worktreectl", "trust")))
    assert said.startswith("1 ")
    assert "NOT_TRUSTED: only a person may approve a repository's commands" in said
    for extra in ([], ["--no-daemon"]):
        create = ["worktreectl", "create", f"x{len(extra)}", "--setup", *extra]
        said = agent.tell(shlex.join(saying_yes(box, *create)))
        assert said.startswith("0 ")
        assert ("[y/N]" in said, "skipped commands.setup" in said) == (False, True)
    assert (states(box, repo), commands.ran) == (NEITHER, [])
    # The same program does approve when no agent is above it.
    box.run_detached(*saying_yes(box, "worktreectl", "trust"), cwd=repo)
    assert states(box, repo) == BOTH


def test_an_agent_that_the_user_has_configured_cannot_approve(box, repo, commands):
    commands.write_both()
    box.git(repo, "config", "worktreed.agent", "robot")
    assert "runs under robot" in box.stand_in(repo, "robot").ctl("trust").stderr


@pytest.mark.parametrize("variable", ["CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI"])
def test_a_command_that_has_left_its_agent_is_known_by_its_variables(box, repo, commands, variable):
    commands.write_both()
    terminal = at_terminal(box, repo, "trust", env={variable: "1"})
    assert terminal.finish() == 1
    assert f"{variable} is set" in terminal.shown


def test_the_guard_denies_an_approval_however_it_is_given_a_terminal(box, repo):
    agent = box.stand_in(repo)
    expected = {
        "worktreectl trust": "deny",
        "worktreectl-python trust": "deny",
        "cd / && yes | env -i /opt/bin/worktreectl -C ~/shop --json trust": "deny",
        "worktreectl run repo -- worktreectl trust": "deny",
        "script -qec 'worktreectl trust' /dev/null": "deny",
        "tmux send-keys -t 0 'cd x; worktreectl -C . trust' Enter": "deny",
        "socat - EXEC:'worktreectl trust',pty": "deny",
        """python3 -c 'import pty; pty.spawn(["worktreectl", "trust"])'""": "deny",
        "worktreectl trust --list": "none",
        "worktreectl trust --revoke": "none",
        "worktreectl trust --help": "none",
        "worktreectl create trust": "none",
        "tmux new -d 'worktreectl trust --list'": "none",
        "tmux new -d 'worktreectl status; echo trust'": "none",
        "echo 'please run worktreectl trust'": "none",
        """python3 -c 'print("run worktreectl trust")'""": "none",
    }
    assert {command: ask(box, agent, command, repo)[0] for command in expected} == expected
    decision, message = ask(box, agent, f"worktreectl -C {repo} trust", box.home)
    assert (decision, "only a person may" in message) == ("deny", True)


def test_nothing_on_the_socket_approves(box, repo, commands, client):
    commands.write_both()
    assert [m for m in client.call("rpc.discover")["methods"] if "trust" in m["name"]] == []
    with pytest.raises(RpcError) as error:
        client.call("trust", path=repo)
    assert error.value.number == -32601
    terminals = {"terminal": True, "inputTerminal": True, "errorTerminal": True}
    caller = {"cwd": repo, "env": box.environment(), **terminals}
    assert client.call("cli.run", argv=["trust"], **caller)["declined"]

    client.begin("cli.run", argv=["create", "x", "--setup"], **caller)
    asked = []
    while "method" in (message := client.receive()):
        if "id" in message:
            asked.append(message["method"])
            client.send({"jsonrpc": "2.0", "id": message["id"], "result": True})
    assert "cli.offerTrust" in asked
    assert "skipped commands.setup" in message["result"]["stderr"]
    assert (states(box, repo), commands.ran) == (NEITHER, [])


def test_a_client_cannot_point_the_daemon_at_other_approvals(box, repo, commands, client):
    commands.write_both()
    approve(box, repo)
    (elsewhere := box.root / "elsewhere/worktreed").mkdir(parents=True)
    (box.state / "trust").rename(elsewhere / "trust")
    env = box.environment({"XDG_STATE_HOME": elsewhere.parent})
    result = client.call("create", path=repo, branch="x", setup=True, callerEnv=env)
    assert any(f"only the approvals in {box.state}" in each for each in result["warnings"])
    assert commands.ran == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("make\nevil", "  1 | make\r\n  2 | evil\r\n"),
        ("evil #\rmake", "evil #<U+000D>make"),
        ("evil #\x1b[2K\x1b[1Gmake", "evil #<U+001B>[2K<U+001B>[1Gmake"),
        ("make \x9b8m; evil", "make <U+009B>8m; evil"),
        ("evil\b\b\b\bmake", "evil<U+0008><U+0008>"),
        ("make \u202e# ;evil", "make <U+202E># ;evil"),
        ("make\u200b#;evil\U000e0041", "make<U+200B>#;evil<U+E0041>"),
        ("curl ex\u0430mple.com", "curl ex<U+0430>mple.com"),
        ("make" + " " * 142 + ";evil", "    > ;evil\r\n"),
        ("evil\nApprove setup?", "  2 | Approve setup?"),
    ],
)
def test_no_part_of_a_command_can_hide_from_the_question(box, repo, commands, text, shown):
    write(repo / ".worktree.yml", f'commands:\n  setup: "{text.encode("unicode_escape").decode()}"')
    terminal = at_terminal(box, repo, "trust", "--no-daemon", env={"TERM": "dumb"}).answer("n\n")
    terminal.finish()
    for output in (terminal.shown, box.ctl(repo, "trust", "--list").stdout.replace("\n", "\r\n")):
        assert shown in output
        assert re.fullmatch(r"([ -~]|\r\n)*", output)


@given(st.text(st.characters() | st.sampled_from("<U+01>| \n")), st.integers(10, 100))
def test_the_exact_text_can_be_read_back_from_what_is_shown(text, columns):
    rows, lines = command_rows("setup", text, "new", columns), []
    assert all(len(row) <= columns and re.fullmatch("[ -~]*", row) for row in rows)
    for row in rows:
        if re.match(r"[ \d]{3} \| ", row):
            lines.append(row[6:])
        elif row.startswith("    > "):
            lines[-1] += row[6:]
    assert re.sub(r"<U\+(\w+)>", lambda code: chr(int(code[1], 16)), "\n".join(lines)) == text


@pytest.mark.parametrize("filler", ["\n" * 30, " " * 3000, "x" * 500_000], ids=len)
def test_a_command_that_would_scroll_off_the_screen_is_not_offered(box, repo, commands, filler):
    commands.write(setup=f"evil;{filler}make")
    terminal = at_terminal(box, repo, "trust")
    assert terminal.finish() == 1
    assert (QUESTION in terminal.shown, "enlarge the terminal" in terminal.shown) == (False, True)
    assert states(box, repo) == {"setup": "unapproved"}


def test_commands_that_do_not_fit_together_are_offered_one_by_one(box, repo, commands):
    commands.write(setup="true\n" * 12, teardown="true\n" * 12)
    terminal = at_terminal(box, repo, "trust").answer("n\n").answer("y\n")
    assert terminal.finish() == 1
    assert states(box, repo) == {"setup": "unapproved", "teardown": "approved"}


def test_what_was_shown_is_approved_and_not_what_the_file_holds_by_then(box, repo, commands, mode):
    commands.write(setup=commands.noting("shown"))
    terminal = at_terminal(box, repo, "create", "x", "--setup", *mode)
    terminal.expect(QUESTION)
    commands.write(setup=commands.noting("swapped"))
    terminal.type("y\n")
    assert terminal.finish() == 0
    assert (commands.ran, states(box, repo)) == (["shown x"], {"setup": "changed"})


def test_any_change_of_text_or_name_needs_approval_again(box, repo, commands):
    commands.write(setup="make a", check="make b")
    approve(box, repo)
    commands.write(setup="make  a", check="make b", teardown="make b")
    assert states(box, repo) == {"setup": "changed", "check": "approved", "teardown": "unapproved"}
    terminal = at_terminal(box, repo, "trust").answer("y\n")
    assert terminal.finish() == 0
    assert "Approve setup, teardown?" in terminal.shown
    commands.write(setup="make a")
    assert states(box, repo) == {"setup": "changed"}


def test_an_approval_is_for_one_repository_and_no_copy_or_successor(box, repo, commands):
    box.commit(repo, ".worktree.yml", commands.write_both().read_text())
    approve(box, repo)
    assert states(box, shutil.copytree(repo, box.root / "copy")) == NEITHER
    assert states(box, repo) == BOTH
    shutil.rmtree(repo)
    box.git(box.root, "clone", "-q", "copy", repo)
    assert states(box, repo) == NEITHER


def test_approvals_can_be_listed_and_withdrawn(box, repo, commands):
    others = [box.repo("second"), box.repo("third")]
    for each in (repo, *others):
        commands.write(each, setup=f"make {each.name}")
        approve(box, each)

    def approved():
        listed = box.ctl(box.home, "trust", "--list", "--all-repos", "--json").json["commands"]
        return [each["text"] for each in listed]

    assert approved() == ["make repo", "make second", "make third"]
    assert "Withdrew the approval of setup" in box.ctl(repo, "trust", "--revoke").stdout
    assert approved() == ["make second", "make third"]
    assert states(box, repo) == {"setup": "unapproved"}
    shutil.rmtree(others[0])
    assert box.ctl(box.home, "trust", "--revoke", "--all-repos").status == 0
    assert approved() == []


def test_damaged_approvals_approve_nothing_and_say_so(box, repo, commands):
    commands.write_both()
    approve(box, repo)
    write(box.state / "trust/approvals.json", "{")
    ran = box.ctl(repo, "create", "x", "--setup")
    assert (ran.status, commands.ran) == (0, [])
    assert "approvals.json is damaged" in ran.stderr


def test_doctor_names_each_command_that_does_not_run(box, repo, commands):
    def found():
        checks = findings(box.ctl(repo, "doctor", "--json"), "commands")
        return [(each["status"], each["detail"].partition(".yml")[2]) for each in checks]

    commands.write(setup="a", check="b")
    approve(box, repo)
    commands.write(setup="a", check="c", teardown="d")
    assert found() == [
        ("ok", " is approved"),
        ("warn", " has changed since it was approved, so every landing is refused"),
        ("warn", " is not approved, so it does not run"),
    ]
    commands.write(stup="a")
    assert found() == [("warn", ":1: commands: unknown key 'stup'; did you mean 'setup'?")]
