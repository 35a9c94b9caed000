"""What `list` finds out."""

import itertools
import os
import shutil

from tests.support import oracle
from tests.support.sandbox import days_ago, write
from worktreed.worktrees.port_offsets import default_offset


def advice(client, repo):
    return "\n".join(client.call("list", path=repo)["recommendations"])


def test_it_survives_every_kind_of_damaged_worktree(box, repo, client):
    trees = {
        name: box.worktree(repo, name) for name in ("missing", "locked", "detached", "corrupt")
    }
    lost = box.worktree(repo, "repo/.claude/worktrees/lost")
    client.listed(repo)
    client.call("daemon.settle")
    shutil.rmtree(trees["missing"])
    box.git(repo, "worktree", "lock", "--reason", "on a\nstick", trees["locked"])
    box.git(trees["detached"], "switch", "-qd")
    write(repo / ".git/worktrees/corrupt/index", "rubbish" * 20)
    (lost / ".git").unlink()

    listed = client.listed(repo)
    assert [(e["path"], e["head"], e["branch"]) for e in listed.values()] == oracle.worktrees(
        box, repo
    )
    assert (listed["missing"]["missing"], listed["missing"]["dirtyCount"]) == (True, None)
    assert (listed["locked"]["locked"], listed["locked"]["lockReason"]) == (True, "on a\nstick")
    assert (listed["detached"]["branch"], listed["detached"]["dirtyCount"]) == (None, 0)
    for name in ("corrupt", "lost"):
        assert listed[name]["dirtyCount"] is None
        assert listed[name]["problem"]
    for style in ("blocks", "table", "markdown"):
        assert box.ctl(repo, "list", "--format", style).status == 0
    assert "Worktree missing is missing" in advice(client, repo)


def test_a_repository_with_no_commit(box, client):
    box.git(box.root, "init", "-q", "empty")
    entry = client.listed(box.root / "empty")["empty"]
    assert (entry["head"], entry["branch"], entry["status"]) == (None, "main", "ACTIVE")
    assert "No commits" in box.ctl(box.root / "empty", "list").stdout
    assert client.precheck(box.root / "empty")["state"] == "CLEAN"


def test_worktrees_are_known_by_real_path_and_true_admin_name(box, repo, client):
    (box.root / "x").mkdir()
    (box.root / "link").symlink_to("x")
    first, second = box.worktree(repo, "link/w", "one"), box.worktree(repo, "y/w", "two")
    box.git(second, "bisect", "start")
    write(first / "new")
    entries = client.call("list", path=first)["worktrees"][1:]
    assert [(e["path"], e["dirtyCount"], e["operation"]) for e in entries] == [
        (str(box.root / "x/w"), 1, None),
        (str(second), 0, "bisect"),
    ]
    client.precheck(first)
    assert len(client.call("daemon.status")["repos"][0]["worktrees"]) == 3
    assert box.ctl(repo, "remove", "w").code == "INVALID_NAME"


def test_a_moved_worktree_gets_the_repair_that_works_and_no_prune(box, repo, client):
    client.warm(tree := box.worktree(repo))
    tree.rename(moved := box.root / "w2")
    said = advice(client, repo)
    assert f"git worktree repair {moved}" in said
    assert "prune" not in said
    box.git(repo, "worktree", "repair", moved)
    assert client.listed(repo)["w2"]["dirtyCount"] == 0


def test_paths_with_newlines_and_bytes_that_are_not_utf8(box, repo, client):
    tree = box.worktree(repo, os.fsdecode(b"a\nb\xff"), "t")
    write(tree / "new")
    entry = client.call("list", path=repo)["worktrees"][1]
    assert (entry["path"], entry["dirtyCount"]) == (str(tree), 1)
    assert client.warm(entry["path"])["dirtyCount"] == 1
    assert "a\\nb\\xff\n" in box.ctl(repo, "list").stdout


def test_age_and_the_two_thresholds(box, repo, client):
    for name, days in [("fresh", 2.9), ("flagged", 3.1), ("nearly", 6.9), ("stale", 7.1)]:
        box.commit(box.worktree(repo, name, env=days_ago(9)), env=days_ago(days))
    box.worktree(repo, "unused", env=days_ago(8))
    found = {
        id: (e["status"], e["stale"], e["ageSeconds"] // 86400)
        for id, e in client.listed(repo).items()
    }
    assert found == {
        "repo": ("ACTIVE", False, 0),
        "fresh": ("ACTIVE", False, 2),
        "flagged": ("ACTIVE", True, 3),
        "nearly": ("ACTIVE", True, 6),
        "stale": ("STALE", True, 7),
        "unused": ("STALE", True, 8),
    }
    stale = box.ctl(repo, "list", "--stale", "--json").json
    assert {entry["id"] for entry in stale["worktrees"]} == {"flagged", "nearly", "stale", "unused"}
    assert "worktreectl remove flagged" in "\n".join(stale["recommendations"])


def test_orphan_means_no_branch_here_or_on_a_remote(box, client):
    clone, _ = box.clone()
    for name in ("orphan", "pushed"):
        box.commit(box.worktree(clone, name))
    box.git(clone, "push", "-q", "origin", "pushed")
    client.listed(clone)
    for name in ("orphan", "pushed"):
        box.git(clone, "update-ref", "-d", f"refs/heads/{name}")
    listed = client.listed(clone)
    assert (listed["orphan"]["status"], listed["pushed"]["status"]) == ("ORPHAN", "ACTIVE")


def test_port_offsets_are_cksums(box):
    for path in ["/", "/repo/.claude/worktrees/a", "/é\n\udcff", "/" + "long/" * 80]:
        checksum = int(box.run("cksum", stdin=path).stdout.split()[0])
        assert default_offset(path) == checksum % 100


def test_recommendations(box, client):
    clone, _ = box.clone()
    assert advice(client, clone) == ""
    names = (f"w{number}" for number in itertools.count())
    twin = next(n for n in names if default_offset(f"{box.root}/{n}") == default_offset(str(clone)))
    write(box.worktree(clone, twin) / "new")
    box.commit(clone)
    box.git(clone, "push", "-q")
    box.git(clone, "reset", "-q", "--hard", "HEAD~")
    write(clone / ".claude/worktrees/left/behind.db")
    said = advice(client, clone)
    assert f"Worktree {twin} has uncommitted changes" in said
    assert "Worktree clone is behind its remote by 1" in said
    assert f"Port offset collision: clone and {twin}" in said
    assert f"{clone}/.claude/worktrees/left is not a worktree" in said
