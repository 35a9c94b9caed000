"""No command can use up the daemon, and the guard says what it could not read."""

import contextlib
import json
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.hooks import ask, shell_event
from tests.support.oracle import files_containing
from tests.support.sandbox import write
from tests.support.snapshots import doctor_findings, saved, verdict_warnings
from worktreed.hooks.guard.shell import reader_child
from worktreed.hooks.guard.shell.plain_commands import plain_calls

MEMORY_CAP = 500_000_000
SKIPPED = "judged only the plain git commands"
NESTED_LOOPS = "for a in src/*/*; do for b in src/*/*; do cmp $a $b; done; done"
DOUBLING_CHAIN = (
    "".join(f'f{n}() {{ f{n + 1} "$@" "$@"; }}; ' for n in range(24)) + "f24() { :; }; f0 x"
)
PAST_THE_BOUNDS = {
    "doubling arguments": DOUBLING_CHAIN,
    "doubling calls": "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; }}; " for n in range(40)) + "f0",
    "doubling evals": "a=true; "
    + 'a="eval $a; eval $a"; ' * 12
    + 'for i in $a; do eval "$a"; done',
    "a long value, often": f"a={'x' * 90_000}; echo {'$a' * 20_000}",
    "deep nesting": "$(" * 50_000 + "ls" + ")" * 50_000,
    "many statements": "a;" * 450_000 + "a",
    "a long pipeline": "a|" * 200_000 + "a",
    "many deletions": "for a in {0}; do for b in {0}; do rm x$a$b; done; done".format(
        " ".join(map(str, range(90)))
    ),
    "over a million characters": "echo " + "x" * 1_500_000,
}


@pytest.fixture
def capped(box, repo):
    """A daemon that has 500 MB for its data, as has each process that it starts."""
    write(repo / "f", "work\n")
    box.stand_in(repo, "codex")
    # The bounds on work must end a reading. The clock must not, on a loaded machine.
    daemon = box.start_daemon(hook_timeout=30)
    resource.prlimit(daemon.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    client = box.connect()
    yield lambda command: client.call("hook", agent="claude", event=shell_event(command, repo))
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 150_000
    # The daemon also runs git in the background, so a child may end while it is looked at.
    for child in psutil.Process(daemon.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            assert reader_child.__name__ not in child.cmdline()


@pytest.mark.parametrize("name", PAST_THE_BOUNDS)
def test_past_a_bound_plain_git_commands_are_still_judged(capped, name):
    alone = capped(PAST_THE_BOUNDS[name])
    assert (alone["action"], SKIPPED in alone["message"]) == ("warn", True)
    followed = capped(PAST_THE_BOUNDS[name] + "\ngit reset --hard")
    assert (followed["action"], SKIPPED in followed["message"]) == ("deny", True)


def test_a_slow_processor_does_not_cut_the_search_for_plain_commands_short():
    program = f"import {reader_child.__name__} as c; c._MAX_CPU_S = 0.001; c.main()"
    request = [PAST_THE_BOUNDS["deep nesting"] + "\ngit reset --hard", "/r", {}, [], 60]
    child = subprocess.run(
        [sys.executable, "-c", program], input=json.dumps(request), capture_output=True, text=True
    )
    found = json.loads(child.stdout.splitlines()[0])
    assert [call["argv"] for call in found["calls"]] == [["git", "reset", "--hard"]]


@pytest.mark.parametrize(
    "command",
    [
        'for f in src/*; do git blame "$f"; git --no-pager -C . log "$f"; done',
        'for f in src/*; do rm "$f"; done',
        'for f in src/*; do cp "$f" "$f.bak"; echo "$f" >> list; done',
        "echo $((10#$x))",
        "exec 3<>/tmp/x",
        "ls !(foo)",
    ],
)
def test_everyday_loops_and_odd_syntax_get_no_warning(box, repo, capped, command):
    for number in range(300):
        write(repo / f"src/{number}", "")
    box.git(repo, "add", "src")
    box.git(repo, "commit", "-qm", "add many files")
    assert capped(command)["action"] == "none"
    assert verdict_warnings(box, repo) == ""


@pytest.mark.parametrize("rest", ["git gc", "$GIT_BIN stash", "/bin/rm $x"])
def test_odd_syntax_beside_a_destructive_program_gets_a_warning(capped, rest):
    assert "it does not parse" in capped(f"exec 3<>/tmp/x; {rest}")["message"]


def test_nested_loops_over_thirty_thousand_files_are_cut_short(box, repo, capped):
    write(repo / ".git/info/exclude", "src/\n")
    for number in range(30_000):
        write(repo / f"src/{number % 100}/{number}", "")
    assert SKIPPED in capped(NESTED_LOOPS)["message"]
    assert capped(f"{NESTED_LOOPS}; git reset --hard")["action"] == "deny"
    assert SKIPPED in verdict_warnings(box, repo)
    assert SKIPPED in doctor_findings(box, repo)
    assert capped("rm src/*/*")["action"] == "none"
    assert capped("rm src/*/* f")["action"] == "deny"


@pytest.mark.parametrize(
    "start",
    ["cat > notes <<'END'\n" + "git stash $(x)\n" * 60_000 + "END", "echo a b c\n" * 1000],
    ids=["here-document", "script"],
)
def test_a_long_command_within_the_bounds_is_read_whole(capped, start):
    assert capped(start)["action"] == "none"
    decided = capped(f"{start}\nverb=reset; git $verb --hard")
    assert (decided["action"], SKIPPED in decided["message"]) == ("deny", False)


def test_what_the_skipped_part_may_destroy_is_saved(box, repo):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    write(repo / "f", "work\n")
    command = f"{DOUBLING_CHAIN}; verb=reset; git $verb --hard"
    assert ask(box, box.stand_in(repo), command, repo)[0] == "warn"
    box.git(repo, "reset", "--hard")
    assert saved(box, repo / "f") == "work\n"


def test_no_word_of_an_unread_command_is_stored(box, repo, capped):
    assert SKIPPED in capped(f"TOKEN=hunter2; {DOUBLING_CHAIN}")["message"]
    assert box.state / "notices.json" in files_containing(box.state, SKIPPED)
    assert files_containing(box.state, "hunter2") == []


@pytest.mark.parametrize(
    "module",
    [
        "raise ImportError('undefined symbol')",
        # As tree-sitter 0.24 does, when it is given a newer grammar.
        "Language = id\ndef Parser(_): raise ValueError('Incompatible Language version 15')",
    ],
    ids=["cannot be imported", "refuses the grammar"],
)
@pytest.mark.usefixtures("real_starts")
def test_with_no_parser_plain_git_commands_are_judged_and_all_are_told(box, repo, module):
    box.env["PYTHONPATH"] = str(write(box.root / "broken/tree_sitter.py", module).parent)
    write(repo / "f", "work\n")
    me, _ = box.stand_in(repo), box.stand_in(repo, "codex")
    for command, action in (("cd . && git reset --hard", "deny"), ("ls", "warn")):
        decision, why = ask(box, me, command, repo)
        assert (decision, "its shell parser failed" in why) == (action, True)
    assert "its shell parser failed" in verdict_warnings(box, repo)
    assert "so only plain git commands are judged" in doctor_findings(box, repo)
    assert box.ctl(repo, "doctor").status == 1


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a; b | c && git stash; d", [("/r", "git stash")]),
        ("a; b; sudo env X=1 git reset --hard 2>&1 | tail", [("/r", "git reset --hard")]),
        ("a; b 'x; git stash'; c \"; git stash\"; d # ; git stash", []),
        ("a; cat <<END; b\nc\ngit stash\nEND\nd\ngit clean -f", [("/r", "git clean -f")]),
        ("a; (b; cd d; c; git stash; e); git stash", [("/r/d", "git stash"), ("/r", "git stash")]),
        ("a; cd $x; b; git stash", [(None, "git stash")]),
        ("a; if b; then /usr/bin/git stash; fi", [("/r", "/usr/bin/git stash")]),
    ],
)
def test_plain_commands_are_found_without_a_parser(script, expected):
    calls = [call for call in plain_calls(script, "/r") if call.program == "git"]
    assert [(call.cwd, " ".join(call.argv)) for call in calls] == expected
