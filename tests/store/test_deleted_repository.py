"""What is said about a repository that has been deleted or moved."""

import shutil


def test_a_worktree_whose_repository_is_gone_says_so_with_a_remedy(box, repo):
    tree = box.worktree(repo)
    (tree / "deep").mkdir()
    assert box.ctl(tree, "status").status == 0
    moved = repo.rename(box.root / "moved")
    for options in ([], ["--no-daemon"]):
        ran = box.ctl(tree / "deep", "status", *options)
        assert (ran.status, ran.code) == (2, "NOT_A_REPO")
        assert f"{tree} is a worktree of {repo}, and that repository is gone" in ran.stderr
    box.run("sh", "-c", ran.stderr.partition("new place: ")[2].partition(";")[0], cwd=moved)
    assert box.ctl(tree, "status").status == 0


def test_a_worktree_that_git_has_pruned_says_so(box, repo):
    tree = box.worktree(repo)
    shutil.rmtree(repo / ".git/worktrees")
    assert f"{tree} was a worktree of {repo}" in box.ctl(tree, "status").stderr


def test_daemon_status_leaves_out_a_repository_while_it_is_gone(box, repo, client):
    def shown():
        return [each["path"] for each in client.call("daemon.status")["repos"]]

    other = box.repo("second")
    client.warm(repo)
    client.warm(other)
    away = repo.rename(box.root / "away")
    assert shown() == [str(other)]
    away.rename(repo)
    assert shown() == [str(repo), str(other)]
