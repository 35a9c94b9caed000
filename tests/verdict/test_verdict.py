"""The verdict as a whole: its order, its output, and its cost."""

import pytest

from tests.support import oracle
from tests.support.sandbox import spy_on_git, write
from tests.support.users import needs_program

# As the shell script prints them, with one of each thing that can be found.
SCRIPTS_KEYS = """
    REPO_ROOT SELF_PID HOSTNAME TIMESTAMP
    [BASELINE_DRIFT] DRIFT_FILES [NEW_STATUS_LINES] ? [END_NEW_STATUS_LINES]
    DRIFT_STASH [NEW_STASH_LINES] stash@{0}: [END_NEW_STASH_LINES]
    [SESSION_MARKERS] MARKER_PID MARKER_FILE MARKER_CONTENTS STALE_MARKER OTHER_MARKER_COUNT
    [PROCESS_SCAN] PROC_PID PROC_COMM PROC_CWD PROC_SCAN_METHOD ANCESTORS_EXCLUDED OTHER_PROC_COUNT
    [TASKWARRIOR_CLAIMS] OWN_CLAIM_TASK OWN_CLAIM_AGENT TW_CLAIM_TASK TW_CLAIM_AGENT TW_CLAIM_BRANCH
    TW_CLAIM_HOST TW_CLAIM_PID TW_CLAIM_START TW_PROJECT TW_CLAIM_COUNT TW_SCAN_METHOD
    [WORKTREE_LEAK_CHECK] LINKED_WORKTREE_COUNT WORKTREE_LEAK_PATH WORKTREE_LEAK_WORKTREE
    WORKTREE_LEAK_MATCH WORKTREE_LEAK_COUNT
    [BARE_FLIP_CHECK] CORE_BARE BARE_FLIP_DETECTED LEAKED_GIT_DIR LEAKED_GIT_WORK_TREE
    BARE_FLIP_COUNT [END_BARE_FLIP_CHECK]
    [VERDICT] VERDICT STATUS_DRIFT STASH_DRIFT MARKER_COUNT PROC_COUNT TW_CLAIM_COUNT
    WORKTREE_LEAK_COUNT BARE_FLIP_COUNT
""".split()


def key_of(line):
    if line.startswith("=== "):
        return f"[{line[4:-4].replace(' ', '_')}]"
    return line.partition("=")[0].split()[0]


@needs_program("task")
def test_each_signal_outranks_the_last_and_the_keys_are_the_scripts(box, repo, client):
    me, tree = box.stand_in(repo), box.worktree(repo)
    me.ctl("claim")
    assert me.ctl("verdict").verdict == "clear"
    write(repo / "f", "stashed\n")
    box.git(repo, "stash")
    write(repo / "new")
    assert me.ctl("verdict").verdict == "drift_detected"
    write(tree / "new")
    assert me.ctl("verdict").verdict == "worktree_leak_suspected"
    box.stand_in(repo, "codex").ctl("claim")
    assert me.ctl("verdict").verdict == "coworker_detected"
    write(repo / ".git/.claude-session-999999999")
    write(box.home / ".taskrc", "uda.agent.type=string\n")
    for agent in ("me", "other"):
        box.run("task", "add", "work", "project:repo", f"agent:{agent}")
        box.run("task", "+LATEST", "start")
    me.tell("export GIT_DIR=/nowhere GIT_WORK_TREE=/nowhere; echo")
    ran, in_process = (me.ctl("verdict", "--self-agent", "me", *m) for m in ([], ["--no-daemon"]))
    assert ran.verdict == "bare_flip_suspected"
    assert list(map(key_of, ran.stdout.splitlines())) == [*SCRIPTS_KEYS, "BLIND_SIGNALS"]
    assert "=== END BARE_FLIP_CHECK ===\n" in ran.stdout
    differing = set(ran.stdout.splitlines()) ^ set(in_process.stdout.splitlines())
    assert set(map(key_of, differing)) <= {"SELF_PID", "TIMESTAMP", "ANCESTORS_EXCLUDED"}


def test_the_line_for_moving_out_works_each_time_from_anywhere(box):
    repo = box.repo("it's {here}")
    box.git(repo, "switch", "-qc", "side")
    head = box.commit(repo)
    box.stand_in(repo)
    for _ in range(2):
        line = box.ctl(repo, "verdict", "--format", "summary").stdout.splitlines()[-1]
        tree = box.run("sh", "-c", line).stdout.strip()
        assert box.git(tree, "rev-parse", "HEAD") == head
        assert box.ctl(tree, "verdict").verdict == "clear"


def test_a_failing_git_is_blind_and_never_clear(box, repo, client):
    me = box.stand_in(repo)
    box.worktree(repo)
    me.ctl("claim")
    write(repo / ".git/index", "rubbish, and long enough to be read as an index\n")
    ran = me.ctl("verdict", "--exit-code")
    assert (ran.status, ran.values("BLIND_SIGNALS")) == (1, ["drift,leaks"])


def test_it_changes_nothing_in_the_repository(box, repo, client):
    write(box.worktree(repo) / "a/new")
    client.call("claim", path=repo)
    write(repo / "a/new")
    (repo / "f").touch()
    before = oracle.contents(repo, times=True)
    assert client.call("verdict", path=repo)["verdict"] == "worktree_leak_suspected"
    client.call("daemon.settle")
    assert oracle.contents(repo, times=True) == before


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ("true", "clear"),
        ("echo x > notes/new", "drift_detected"),
        ("git commit --allow-empty -m x", "drift_detected"),
        ("git switch -c other", "drift_detected"),
        ("cd ../w; echo x > f; git stash", "drift_detected"),
        ("cd ../w; touch theirs; git add .; git commit -m x", "clear"),
        ("git worktree add ../another", "clear"),
        ("git config core.hooksPath x", "drift_detected"),
    ],
)
def test_once_a_change_has_settled_it_starts_no_subprocess(box, repo, change, verdict):
    box.worktree(repo)
    write(repo / "notes/a")
    calls = spy_on_git(box)
    client = box.serve()
    client.call("claim", path=repo)
    client.call("verdict", path=repo)
    client.call("daemon.settle")
    box.run("sh", "-c", change, cwd=repo)
    client.call("daemon.settle")
    calls.write_text("")
    assert client.call("verdict", path=repo)["verdict"] == verdict
    assert calls.read_text() == ""


def test_the_background_refreshes_without_being_asked(box, repo):
    gate, armed = box.gate(), box.root / "armed"
    spy_on_git(box, f'case "$*" in *refs/stash*) rmdir {armed} && {{ {gate.shell}; }};; esac')
    client = box.serve()
    client.call("verdict", path=repo)
    client.call("daemon.settle")
    armed.mkdir()
    (repo / ".git/packed-refs").touch()
    assert gate.wait()
    gate.open()


def test_the_other_backend_gives_the_same_answers(box, repo):
    client = box.serve(watcher="watchfiles")
    write(repo / "notes/a")
    client.call("claim", path=repo)
    assert client.call("verdict", path=repo)["verdict"] == "clear"
    write(repo / "notes/a", "edited\n")
    assert client.call("verdict", path=repo)["signals"]["drift"]["paths"] == ["notes/a"]
