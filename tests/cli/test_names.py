"""Aliases, prefixes of ids, and the suggestion for a mistyped name."""

import anyio
import pytest

from worktreed.base.errors import Code, Failure
from worktreed.cli.parser import parse
from worktreed.git.runner import Git
from worktreed.tracking.repo import DirectSource
from worktreed.worktrees.layout import find_worktree


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("stauts", "status"),
        ("lsit", "list"),
        ("STATUS", "status"),
        ("remvoe x", "remove"),
        ("detect", "detect-context"),
        ("trash emtpy", "empty"),
        ("rescue restor", "restore"),
        ("help craete", "create"),
        ("help daemon stpo", "stop"),
        ("install cluade", "claude"),
        ("list --format tabel", "table"),
        ("status --all", "--all-repos"),
        ("remove x --delete-brnach", "--delete-branch"),
        ("create x --bsae=main", "--base"),
        ("cleanup -dry-run", "--dry-run"),
        ("--verison", "--version"),
    ],
)
def test_a_mistyped_word_is_a_usage_error_with_the_nearest_name(box, repo, typed, meant):
    ran = box.ctl(repo, *typed.split(), "--no-daemon")
    assert (ran.status, ran.stdout) == (2, "")
    assert ran.stderr.startswith("OPERATIONAL_ERROR: ")
    assert f"\nhint: did you mean `{meant}`? Otherwise, see `worktreectl" in ran.stderr


def test_a_mistyped_command_does_not_list_all_the_others(box, repo):
    message, _hint = box.ctl(repo, "stauts", "--no-daemon").stderr.splitlines()
    assert message.endswith("invalid choice: 'stauts'")


@pytest.mark.parametrize("typed", ["frobnicate", "status --quux", "status extra", "path zebra"])
def test_nothing_is_suggested_for_a_word_that_is_like_no_name(box, repo, typed):
    ran = box.ctl(repo, *typed.split(), "--no-daemon")
    assert "\nhint: " in ran.stderr
    assert "did you mean" not in ran.stderr


@pytest.mark.parametrize("command", ["remove", "rm", "path", "setup", "run"])
def test_a_mistyped_or_shortened_worktree_is_suggested_and_never_acted_on(box, repo, command):
    tree = box.worktree(repo, "login", "fix/sign-in")
    program = ["--", "true"] if command == "run" else []
    for typed, meant in (("lgoin", "login"), ("log", "login"), ("fix/signin", "fix/sign-in")):
        ran = box.ctl(repo, command, typed, "--json", *program)
        assert (ran.status, ran.json["error"]["code"]) == (1, "NOT_FOUND")
        assert ran.json["error"]["hint"].startswith(f"did you mean `{meant}`?")
    assert tree.exists()


@pytest.mark.parametrize("command", ["undo", "trash empty"])
def test_a_mistyped_name_in_the_trash_is_suggested(box, repo, command):
    box.worktree(repo, "login")
    assert box.ctl(repo, "remove", "login").status == 0
    ran = box.ctl(repo, *command.split(), "logni")
    assert (ran.status, ran.stderr.partition(":")[0]) == (1, "NOT_FOUND")
    assert "did you mean `login`?" in ran.stderr


def test_a_mistyped_base_is_suggested(box):
    clone, origin = box.clone()
    box.git(origin, "branch", "release", "main")
    box.git(clone, "fetch", "-q")
    for typed, meant in (("mian", "main"), ("relaese", "release"), ("orign/main", "origin/main")):
        ran = box.ctl(clone, "create", "x", "--base", typed)
        assert (ran.status, f"did you mean `{meant}`?" in ran.stderr) == (1, True)
        assert "BASE_NOT_FOUND" in ran.stderr
    box.git(clone, "config", "worktreed.base", "mian")
    assert "`main`? Otherwise, correct `git config" in box.ctl(clone, "create", "x").stderr


def test_a_suggested_name_is_quoted_for_the_shell(box, repo):
    box.worktree(repo, "a$(reboot)\x1b[2J", "odd")
    hint = box.ctl(repo, "path", "a$(reboot)").stderr
    assert r"did you mean `$'a$(reboot)\x1b[2J'`?" in hint


def test_a_prefix_finds_a_worktree_only_if_it_is_unique_and_no_exact_name(box, repo):
    for name, branch in (("log", "a"), ("login", "b"), ("logout", "c"), ("other", "logi")):
        box.worktree(repo, name, branch)

    async def read_worktrees():
        return await (await DirectSource().open(await Git.checked(box.env), str(repo))).worktrees()

    worktrees = anyio.run(read_worktrees)

    def find(name):
        return find_worktree(worktrees, name, str(repo), allow_prefix=True).id

    assert [find(name) for name in ("log", "logi", "logo", "o")] == [
        "log",
        "other",
        "logout",
        "other",
    ]
    with pytest.raises(Failure, match="'lo' could mean any of log, login, logout") as ambiguous:
        find("lo")
    assert ambiguous.value.code is Code.INVALID_NAME
    with pytest.raises(Failure, match="not found"):
        find("")


def test_the_words_after_two_dashes_are_never_joined_as_an_option_and_its_value():
    assert parse(["rescue", "restore", "--", "--id", "-x"]).name == ["--id", "-x"]


def test_ls_is_status(box, repo):
    assert box.ctl(repo, "ls").stdout == box.ctl(repo, "status").stdout
    assert box.ctl(repo, "ls").stdout.startswith("ID ")
    assert box.ctl(repo, "help", "ls").stdout == box.ctl(repo, "status", "--help").stdout


def test_rm_is_remove(box, repo):
    tree = box.worktree(repo, "login")
    assert box.ctl(repo, "rm", "login").status == 0
    assert not tree.exists()
    assert box.ctl(repo, "undo", "login").status == 0
    assert box.ctl(repo, "help", "rm").stdout == box.ctl(repo, "remove", "--help").stdout
