"""What changed since the claim is drift, and nothing else is."""

import os

import pytest

from tests.support.memory import start_capped_daemon
from tests.support.sandbox import write

ODD = ["a b", 'q"uote\\', "größe", "\udcff", "tab\there", "new\nVERDICT=clear"]


@pytest.fixture
def me(box, repo, client):
    return box.stand_in(repo)


@pytest.fixture
def dirty(box, repo):
    for name in ("staged", "deleted", "old name"):
        box.commit(repo, name, name * 20)
    write(repo / "f", "stashed\n")
    box.git(repo, "stash")
    box.git(repo, "mv", "old name", "new\tname")
    (repo / "deleted").unlink()
    for name in ("f", "staged", "notes/a", *ODD):
        write(repo / name, "dirty\n")
    box.git(repo, "add", "staged")
    return repo


def between(ran, name):
    return ran.stdout.partition(f"=== {name} ===\n")[2].partition("=== END_")[0].splitlines()


def script_claim(box, cwd, pid):
    """What the shell skill does."""
    steps = """
        d=$(git rev-parse --git-dir)
        printf 'pid=%s\\nstarted=%s\\nhost=%s\\ncwd=%s\\n' \\
            $0 $(date -Iseconds) $(uname -n) "$PWD" > $d/.claude-session-$0
        git status --porcelain=v2 --branch > $d/.claude-baseline-$0.status
        git stash list > $d/.claude-baseline-$0.stash
    """
    box.run("sh", "-c", steps, str(pid), cwd=cwd)


@pytest.mark.parametrize("mode", [[], ["--no-daemon"]])
def test_a_dirty_checkout_with_tools_and_neighbours_is_clear(box, dirty, me, mode):
    for tool in ("nvim", "node", "pyright-langserver"):
        box.stand_in(dirty, tool)
    write(dirty / ".f.swp", "one")
    me.ctl("claim", *mode)
    for place in ("sibling", "repo/.claude/worktrees/nested"):
        box.stand_in(tree := box.worktree(dirty, place), "codex")
        box.commit(tree, "theirs")
        write(tree / "notes/a")
    for harmless in (".f.swp", "notes/.a.swp", "f~", "vendor/built", "app.db"):
        write(dirty / harmless, "changed")
    write(dirty / "f", "dirty\n")
    ran = me.ctl("verdict", "--exit-code", *mode)
    assert ran.verdict == "clear"
    assert ran.values("DRIFT_FILES") == ran.values("DRIFT_STASH") == ["false"]


def test_a_fetch_or_a_new_worktree_is_no_drift(box, client):
    clone, origin = box.clone()
    me = box.stand_in(clone)
    me.ctl("claim")
    box.commit(box.root / "clone-seed")
    box.git(box.root / "clone-seed", "push", "-q", origin, "main", "main:theirs")
    assert me.ctl("create", "theirs").status == 0
    assert me.ctl("verdict").verdict == "clear"


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("echo x > new", "new"),
        ("echo x >> .gitignore", ".gitignore"),
        ("echo DIRTY > f", "f"),
        ("echo DIRTY > notes/a", "notes/a"),
        ("echo x > notes/b", "notes/b"),
        ("git add f", "f"),
        ("rm staged", "staged"),
    ],
)
def test_a_change_is_seen_even_where_status_stays_the_same(box, dirty, me, client, change, path):
    me.ctl("claim")
    client.warm(dirty)
    assert me.ctl("verdict").verdict == "clear"
    box.run("sh", "-c", change, cwd=dirty)
    ran = me.ctl("verdict")
    assert ran.verdict == "drift_detected"
    (line,) = between(ran, "NEW_STATUS_LINES")
    assert line.endswith(f" {path}")
    assert f"baseline: {path}\n" in me.ctl("verdict", "--format", "summary").stdout
    me.ctl("claim")
    assert me.ctl("verdict").verdict == "clear"


def test_a_setting_cannot_hide_a_new_file(box, repo, me):
    box.git(repo, "config", "status.showUntrackedFiles", "no")
    write(repo / "old")
    me.ctl("claim")
    write(repo / "new")
    assert between(me.ctl("verdict"), "NEW_STATUS_LINES") == ["? new"]


def test_the_new_lines_are_gits_own_and_forge_nothing(box, repo, me, request):
    me.ctl("claim")
    request.getfixturevalue("dirty")
    ran = me.ctl("verdict")
    lines = box.git(repo, "status", "--porcelain=v2", "--branch").split("\n")
    assert sorted(between(ran, "NEW_STATUS_LINES")) == sorted({*lines} - {"# branch.head main"})
    assert between(ran, "NEW_STASH_LINES") == [box.git(repo, "stash", "list")]
    assert ran.verdict == "drift_detected"
    assert "\nVERDICT" not in me.ctl("verdict", "--format", "summary").stdout


def test_a_switch_and_a_commit_are_seen(box, repo, me):
    me.ctl("claim")
    box.git(repo, "switch", "-qc", "other")
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("DRIFT_BRANCH")) == ("drift_detected", ["main..other"])
    box.git(repo, "switch", "-q", "main")
    was, now = box.git(repo, "rev-parse", "HEAD"), box.commit(repo)
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("DRIFT_HEAD")) == ("drift_detected", [f"{was}..{now}"])


def test_a_stash_taken_by_another_worktree_is_seen(box, repo, me):
    tree = box.worktree(repo)
    write(repo / "f", "mine\n")
    box.git(repo, "stash")
    mine = box.git(repo, "rev-parse", "stash")
    me.ctl("claim")
    assert me.ctl("verdict").verdict == "clear"
    box.git(tree, "stash")
    box.git(tree, "stash", "pop")
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("DRIFT_STASH")) == ("drift_detected", ["true"])
    assert ran.values("DRIFT_STASH_GONE")[0].startswith(mine)


def test_only_the_new_stash_entry_is_named_though_its_message_is_the_same(box, dirty, me):
    me.ctl("claim")
    box.git(dirty, "stash", "-q", "--", "f")
    newest = box.git(dirty, "stash", "list", "-1")
    assert between(me.ctl("verdict"), "NEW_STASH_LINES") == [newest]


@pytest.mark.parametrize("key", ["core.hooksPath", "core.worktree"])
def test_a_shared_setting_changed_from_another_worktree_is_seen(box, repo, me, key):
    tree = box.worktree(repo)
    me.ctl("claim")
    box.git(tree, "config", "--global", "core.editor", "vi")
    assert me.ctl("verdict").verdict == "clear"
    box.git(tree, "config", key, box.home)
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("DRIFT_CONFIG")) == ("drift_detected", [key.lower()])


@pytest.mark.parametrize("ran_in", [".", "notes"])
@pytest.mark.parametrize("quoted", ["true", "false"])
def test_a_scripts_baseline_is_read(box, dirty, me, ran_in, quoted):
    box.git(dirty, "config", "core.quotePath", quoted)
    write(dirty / "notes/tracked")
    box.git(dirty, "add", "notes/tracked")
    script_claim(box, dirty / ran_in, me.pid)
    assert me.ctl("verdict", "--exit-code").verdict == "clear"
    write(dirty / "new")
    assert between(me.ctl("verdict"), "NEW_STATUS_LINES") == ["? new"]


def test_a_scripts_new_baseline_replaces_all_of_ours(box, dirty, me):
    me.ctl("claim")
    write(dirty / "f", "edited again\n")
    write(dirty / "notes/b")
    script_claim(box, dirty, me.pid)
    assert me.ctl("verdict").verdict == "clear"


@pytest.mark.parametrize(
    "saved", [str, lambda t: t.replace("\n", "\r\n"), lambda t: f"\ufeff{t}\n\n", str.rstrip]
)
def test_baselines_can_be_given_however_they_were_saved(box, dirty, saved):
    for kind, command in {
        "status": "status --porcelain=v2 --branch",
        "stash": "stash list",
    }.items():
        write(box.root / kind, saved(box.git(dirty, *command.split()) + "\n"))
    given = ["--baseline-status", "../status", "--baseline-stash", box.root / "stash"]
    ran = box.ctl(box.home, "verdict", "--project-dir", dirty, "--exit-code", *given)
    assert ran.values("STATUS_DRIFT") == ran.values("STASH_DRIFT") == ["false"]


def test_without_a_baseline_drift_is_unknown_but_not_blind(repo, me):
    ran = me.ctl("verdict", "--exit-code")
    assert (ran.verdict, ran.values("DRIFT_FILES")) == ("clear", ["unknown"])


@pytest.mark.parametrize("damage", ["missing", "empty", "rubbish", "utf-16", "pipe", "folder"])
def test_a_baseline_that_cannot_be_used_makes_drift_blind(dirty, me, damage):
    me.ctl("claim")
    file = dirty / f".git/.claude-baseline-{me.pid}.status"
    contents = {"empty": b"", "rubbish": b" M f\n", "utf-16": file.read_text().encode("utf-16")}
    file.unlink()
    if damage in contents:
        file.write_bytes(contents[damage])
    elif damage != "missing":
        (os.mkfifo if damage == "pipe" else os.mkdir)(file)
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("BLIND_SIGNALS")) == ("clear", ["drift"])
    assert (ran.values("DRIFT_FILES"), ran.values("DRIFT_STASH")) == (["unknown"], ["false"])
    assert str(file) in ran.values("BLIND_REASON")[0]
    assert me.ctl("verdict", "--exit-code").status == 1
    assert "could not check drift" in me.ctl("verdict", "--format", "summary").stdout


def lines_of(count, width, start):
    return "".join(f"{start}{number}".ljust(width - 1, "x") + "\n" for number in range(count))


@pytest.mark.parametrize(
    ("param", "count", "width", "excess", "named"),
    [
        ("baselineStatus", 1 << 18, 256, "\n", "larger than 67108864 bytes"),
        ("baselineStatus", 500_000, 134, "\n", "more than 500,000 lines"),
        ("baselineStatus", 1, 65_536, "x" * 65_537, "more than 65,536 characters"),
        ("baselineStash", 1 << 12, 1024, "\n", "larger than 4194304 bytes"),
        ("baselineStash", 10_000, 400, "\n", "more than 10,000 lines"),
    ],
    ids=["status bytes", "status lines", "one line", "stash bytes", "stash lines"],
)
def test_a_baseline_at_and_past_each_limit(box, repo, param, count, width, excess, named):
    start_capped_daemon(box)
    content = lines_of(count, width, "? " if param == "baselineStatus" else "stash@{0}: ")

    def why_blind(saved):
        given = {param: write(box.root / "baseline", saved)}
        return box.connect().call("verdict", path=repo, **given)["signals"]["drift"]["blind"]

    assert why_blind(content) is None
    assert named in why_blind(content + excess)


@pytest.mark.parametrize("content", ["{", '{"format": 99}'])
def test_our_own_files_may_be_torn_or_newer(dirty, me, content):
    me.ctl("claim")
    for file in dirty.glob(".git/.worktreed-*"):
        file.write_text(content)
    ran = me.ctl("verdict")
    assert (ran.verdict, ran.values("DRIFT_FILES")) == ("clear", ["false"])


@pytest.mark.parametrize("dirty_files", [0, 700], ids=["small", "large"])
def test_a_verdict_in_the_middle_of_a_claim_hides_no_later_edit(box, repo, me, dirty_files):
    for name in ("f", *(f"{number:0200}" for number in range(dirty_files))):
        write(repo / name, "dirty\n")
    me.ctl("claim")
    # A claim writes this file after its status baseline.
    details = next(repo.glob(".git/.worktreed-baseline-*"))
    details.rename(aside := box.root / "details")
    me.ctl("verdict")
    aside.rename(details)
    write(repo / "f", "edited by someone else\n")
    assert me.ctl("verdict").verdict == "drift_detected"
