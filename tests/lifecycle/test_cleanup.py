"""`cleanup`: what it takes, what it keeps, and that a dry run chooses the same."""

import pytest

from tests.support import oracle
from tests.support.person import at_terminal
from tests.support.sandbox import days_ago, write
from tests.support.users import needs_ref_files


def merged(box, repo, place):
    tree = box.worktree(repo, place)
    box.commit(tree, tree.name)
    box.git(repo, "merge", "-q", "--squash", tree.name)
    box.git(repo, "commit", "-qm", "squashed")
    return tree


def stale(box, repo, place):
    tree = box.worktree(repo, place, env=days_ago(13))
    box.commit(tree, env=days_ago(12))
    return tree


def chosen(result):
    return (
        {each["id"]: each["status"] for each in result["removed"]},
        {each["id"]: each["code"] for each in result["kept"]},
        result["elsewhere"],
    )


def cleanup(box, repo, *flags):
    before = oracle.contents(repo / ".git/worktrees"), box.git(repo, "branch")
    planned = box.ctl(repo, "cleanup", "--json", "--dry-run", *flags).json
    assert (oracle.contents(repo / ".git/worktrees"), box.git(repo, "branch")) == before
    done = box.ctl(repo, "cleanup", "--json", *flags).json
    assert chosen(done) == chosen(planned)
    left = {path for path, _head, _branch in oracle.worktrees(box, repo)}
    assert left.isdisjoint(each["path"] for each in done["removed"])
    assert left.issuperset(each["path"] for each in done["kept"])
    return chosen(done)


@pytest.fixture
def mixed(box, repo):
    box.git(repo, "config", "worktreed.root", "../root")
    write(repo / ".git/info/exclude", "/.claude\n/trees\n")
    merged(box, repo, "repo/.claude/worktrees/merged")
    merged(box, repo, "outside")
    stale(box, repo, "repo/trees/stale")
    box.worktree(repo, "root/orphan")
    box.git(repo, "update-ref", "-d", "refs/heads/orphan")
    box.commit(box.worktree(repo, "root/active"))
    box.worktree(repo, "root/new")
    return repo


@needs_ref_files
def test_it_takes_three_kinds_and_deletes_only_merged_branches(box, mixed):
    removed = {"merged": "MERGED", "stale": "STALE", "orphan": "ORPHAN"}
    before = oracle.worktrees(box, mixed)
    assert cleanup(box, mixed) == (removed, {}, 1)
    assert box.git(mixed, "branch", "--list", "merged", "stale").split() == ["stale"]
    assert box.ctl(mixed, "undo").status == 0
    assert sorted(oracle.worktrees(box, mixed)) == sorted(before)


def test_merged_and_all_narrow_and_widen_it(box, mixed):
    assert cleanup(box, mixed, "--merged") == ({"merged": "MERGED"}, {}, 1)
    assert cleanup(box, mixed, "--merged", "--all") == ({"outside": "MERGED"}, {}, 0)


@needs_ref_files
def test_the_report(box, mixed):
    write(mixed / "trees/stale/new")
    assert box.ctl(mixed, "cleanup", "--dry-run").stdout == (
        "Cleanup candidates:\n"
        "| ID | Status | Reason |\n"
        "| --- | --- | --- |\n"
        "| merged | MERGED | Branch merged into main (not made by worktreed) |\n"
        "| orphan | ORPHAN | Branch orphan no longer exists (not made by worktreed) |\n"
        "\n"
        "Kept:\n"
        "| ID | Status | Reason |\n"
        "| --- | --- | --- |\n"
        "| stale | STALE | WORKTREE_DIRTY: it has 1 uncommitted change (new) "
        "(not made by worktreed) |\n"
        "\n"
        "Total: 2 worktrees would be removed (omit --dry-run to execute)\n"
        "--all would take 1 more, outside the usual folders\n"
    )
    assert "The trash holds" in box.ctl(mixed, "cleanup").stdout


def test_with_nothing_to_do_it_says_so_and_stores_nothing(box, repo):
    box.worktree(repo, "repo/trees/new")
    ran = box.ctl(repo, "cleanup")
    assert (ran.status, ran.stdout) == (0, "No obsolete worktrees found\n")
    assert not (repo / ".git/worktreed").exists()


@needs_ref_files
def test_each_goes_through_the_checks_of_remove(box, repo):
    write(merged(box, repo, "dirty") / "new")
    box.git(repo, "worktree", "lock", merged(box, repo, "locked"))
    box.git(merged(box, repo, "paused"), "bisect", "start")
    box.popen("sleep", "600", cwd=merged(box, repo, "busy"))
    merged(box, repo, "missing").rename(box.root / "tmp/away")
    box.commit(box.worktree(repo, "orphan"))
    box.git(repo, "update-ref", "-d", "refs/heads/orphan")
    kept = {
        "dirty": "WORKTREE_DIRTY",
        "locked": "LOCKED",
        "paused": "UNSAVED_WORK",
        "missing": "NOT_FOUND",
        "orphan": "UNSAVED_WORK",
    }
    assert cleanup(box, repo, "--all") == ({}, {**kept, "busy": "IN_USE"}, 0)
    assert cleanup(box, repo, "--all", "--stop") == ({"busy": "MERGED"}, kept, 0)


def test_an_old_branch_that_was_just_checked_out_is_kept(box, repo):
    box.git(repo, "worktree", "remove", stale(box, repo, "old"))
    box.ctl(repo, "create", "old")
    assert cleanup(box, repo) == ({}, {"old": "IN_USE"}, 0)


def test_of_owners_only_a_live_agent_counts(box, repo):
    agent = box.stand_in(repo)
    agent.ctl("create", "live")
    agent.ctl("create", "named", "--owner", "story-1")
    for name in ("live", "named"):
        box.commit(repo / ".claude/worktrees" / name, name)
        box.git(repo, "merge", "-q", "--no-edit", name)
    assert cleanup(box, repo) == ({"named": "MERGED"}, {"live": "NOT_OWNER"}, 0)
    agent.kill()
    assert cleanup(box, repo) == ({"live": "MERGED"}, {}, 0)


def test_it_fetches_to_see_what_was_merged_on_the_remote(box):
    clone, origin = box.clone()
    tree = box.worktree(clone, "clone/trees/t")
    box.commit(tree)
    box.git(tree, "push", "-q", "origin", "t")
    box.git(origin, "branch", "-f", "main", "t")
    assert cleanup(box, clone, "--no-fetch") == ({}, {}, 0)
    assert cleanup(box, clone) == ({"t": "MERGED"}, {}, 0)


def test_a_remote_branch_that_was_deleted_does_not_count_as_holding_the_work(box):
    clone, origin = box.clone()
    box.git(clone, "push", "-q", "origin", "main:a")
    tree = box.ctl(clone, "create", "b", "--base", "origin/a").stdout.strip()
    box.git(tree, "commit", "-q", "--allow-empty", "-m", "work")
    tip = box.git(tree, "rev-parse", "HEAD")
    box.git(tree, "push", "-q", "origin", "HEAD:a")
    box.git(origin, "branch", "-D", "a")
    assert box.ctl(clone, "cleanup", "--json").json["removed"] == []
    box.git(clone, "fetch", "-q", "--prune")
    assert box.git(clone, "rev-parse", "b") == tip


def test_deleting_one_branch_does_not_change_the_choice_of_the_next(box, repo):
    tree = stale(box, repo, "a")
    box.commit(tree)
    box.git(repo, "worktree", "add", "-q", "--detach", "../z", "a~1", env=days_ago(12))
    box.git(repo, "merge", "-q", "--squash", "a")
    box.git(repo, "commit", "-qm", "squashed")
    assert cleanup(box, repo, "--all") == ({"a": "MERGED", "z": "STALE"}, {}, 0)


@pytest.mark.parametrize(
    "meanwhile",
    [
        "git -C ../{other} commit -q --allow-empty -m resumed",
        "git worktree remove ../{other} && git worktree add -q ../new/{other} {other}",
    ],
    ids=["new commit", "another worktree of that name"],
)
def test_no_command_runs_in_a_worktree_that_changed_since_it_was_chosen(box, repo, meanwhile):
    stale(box, repo, "a")
    stale(box, repo, "b")
    ran_in = box.root / "ran-in"
    # Whichever worktree goes first changes the other.
    script = (
        f"echo $WORKTREE_ID >> {ran_in}; [ $(wc -l < {ran_in}) -gt 1 ] && exit; "
        f"other=$(echo $WORKTREE_ID | tr ab ba); {meanwhile.format(other='$other')}"
    )
    box.git(repo, "config", "worktreed.preRemove", script)
    removed, kept, _ = chosen(box.ctl(repo, "cleanup", "--all", "--json").json)
    assert list(kept.values()) == ["IN_USE"]
    assert ran_in.read_text().split() == list(removed)


def test_a_worktree_on_a_base_branch_is_never_obsolete(box, repo):
    stale(box, repo, "repo/trees/develop")
    assert cleanup(box, repo, "--all") == ({}, {}, 0)


def test_a_person_gets_plain_lines_and_a_pipe_gets_markdown(box, repo):
    def shown(*words):
        terminal = at_terminal(box, repo, *words, size=(24, 40))
        assert terminal.finish() == 0
        return terminal.shown.replace("\r", "")

    assert "Unmerged worktrees stay for 7 days" in shown("cleanup")
    assert box.ctl(repo, "cleanup").stdout == "No obsolete worktrees found\n"
    merged(box, repo, repo / ".claude/worktrees/done")
    write(stale(box, repo, repo / ".claude/worktrees/old") / "unsaved")
    piped = box.ctl(repo, "cleanup", "--dry-run").stdout
    cells = [line[2:-2].split(" | ") for line in piped.splitlines() if line.startswith("| ")]
    rows = [row for row in cells if row[0] in ("done", "old")]
    assert len(rows) == 2
    text = shown("cleanup")
    assert "|" not in text
    assert all(f"  {name} ({status}): {why}\n" in text for name, status, why in rows), (text, rows)
    assert "worktreectl undo done@1\n" in shown("trash", "list")
    assert box.ctl(repo, "trash", "list").stderr == ""
