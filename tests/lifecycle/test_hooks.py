"""The post-checkout hook of a new worktree, with `git worktree add` as the oracle."""

import signal
from pathlib import Path

import pytest

from tests.lifecycle.test_faults import journal
from tests.support.processes import wait_for_exit
from tests.support.sandbox import script, write
from tests.support.waiting import wait_for_change


@pytest.mark.parametrize("daemon", [[], ["--no-daemon"]], ids=["daemon", "in-process"])
def test_it_gets_the_environment_that_git_gives_it(box, repo, daemon):
    script(repo / ".git/hooks/post-checkout", f'env -0 > {box.root}/"env-${{PWD##*/}}"')
    box.git(repo, "worktree", "add", "-q", "../theirs")
    assert box.ctl(repo, *daemon, "create", "ours").status == 0

    def environment(name):
        entries = (box.root / f"env-{name}").read_text().split("\0")[:-1]
        set_by_the_shell = ("PWD=", "OLDPWD=", "SHLVL=", "_=")
        return {entry for entry in entries if not entry.startswith(set_by_the_shell)}

    assert environment("ours") == environment("theirs")


def test_git_init_in_another_folder_does_not_touch_the_repository(box, repo):
    script(repo / ".git/hooks/post-checkout", f"cd {box.root}/tmp && git init -q")
    before = (repo / ".git/config").read_text()
    assert box.ctl(repo, "create", "t").status == 0
    assert (repo / ".git/config").read_text() == before
    assert (box.root / "tmp/.git/HEAD").is_file()


def test_one_without_an_interpreter_line_is_given_to_the_shell(box, repo):
    write(repo / ".git/hooks/post-checkout", f"touch {box.root}/ran\n").chmod(0o755)
    assert box.ctl(repo, "create", "t").status == 0
    assert (box.root / "ran").exists()


@pytest.mark.parametrize("daemon", [[], ["--no-daemon"]], ids=["daemon", "in-process"])
def test_an_interrupt_during_it_keeps_what_was_written_in_the_checkout(box, repo, client, daemon):
    script(repo / ".git/hooks/post-checkout", (gate := box.gate()).shell)
    creating = box.popen("worktreectl", *daemon, "create", "t", cwd=repo)
    hook = gate.wait()
    tree = repo / ".claude/worktrees/t"
    write(tree / "notes", "mine\n")
    write(tree / "f", "edited\n")
    creating.send_signal(signal.SIGINT)
    assert creating.wait() != 0
    wait_for_exit(hook)
    wait_for_change(repo / ".git/worktreed", lambda: journal(repo) == [])
    (restored,) = client.call("undo", path=repo, id="t")["restored"]
    assert Path(restored["path"]) == tree
    assert box.git(tree, "status", "--porcelain") == " M f\n?? notes"
