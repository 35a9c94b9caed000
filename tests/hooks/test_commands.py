"""The guard's decision for each of many commands, checked against what they really do."""

import contextlib
import functools
import re
import shutil

import pytest

from tests.hooks import command_tables, shared_checkout
from tests.hooks.ordinary_commands import Session
from tests.support.sandbox import Sandbox

SAFE_COMMAND = re.compile(r"worktreed denied this: .* Safe to run instead: `([^`]+)`")

pytestmark = pytest.mark.needs_posix_disk("link-to-f", "ln -s")


@pytest.fixture(scope="module")
def asker():
    with contextlib.closing(Sandbox()) as box:
        repo = shared_checkout.build(box)
        for tree in shared_checkout.OCCUPIED:
            box.stand_in(box.root / tree, "codex")
        box.serve()
        session = Session(box, repo)
        for name in shared_checkout.OWN_FILES:
            session.edit(name)
        yield session


@pytest.fixture(scope="module")
def trial():
    with contextlib.closing(Sandbox()) as box:
        yield shared_checkout.Trial(box)


def table(commands):
    return pytest.mark.parametrize("line", commands.strip().split("\n"))


def command_for(line, repo):
    return line.replace("<NL>", "\n").replace("REPO", str(repo))


def decide(asker, line):
    status = "status", "--porcelain=v2", "--branch", "--ignored"
    before = asker.box.git(asker.checkout, *status)
    decided = asker.ask(command_for(line, asker.checkout))
    assert asker.box.git(asker.checkout, *status) == before
    return decided["action"], decided["message"]


def harm_done(trial, line):
    if line.startswith("rsync") and not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    return trial.run(command_for(line, trial.repo))[1]


@functools.cache
def check_safe_command(asker, trial, command):
    assert decide(asker, command) == ("none", "")
    ran, harm = trial.run(command.replace(str(asker.box.root), str(trial.box.root)))
    assert (ran.status, harm) == (0, set()), ran


def check_denial(asker, trial, line):
    action, message = decide(asker, line)
    assert action == "deny", message
    assert "--force" not in message.partition("` would ")[2]
    check_safe_command(asker, trial, SAFE_COMMAND.fullmatch(message)[1])


@table(command_tables.HARMFUL)
def test_a_command_that_does_harm_is_denied_with_a_safe_one(asker, trial, line):
    check_denial(asker, trial, line)
    assert harm_done(trial, line)


@table(command_tables.DENIED_UNRUN)
def test_a_command_that_would_do_harm_is_denied_with_a_safe_one(asker, trial, line):
    check_denial(asker, trial, line)


@table(command_tables.HARMLESS)
def test_a_command_that_does_no_harm_passes(asker, trial, line):
    assert decide(asker, line) == ("none", "")
    # Anyone's file may be staged and committed by its name, or by its folder's.
    named = line.split()
    assert not {
        (kind, tree, path)
        for kind, tree, path in harm_done(trial, line)
        if kind in ("content", "head", "stash") or {path, path.split("/")[0]}.isdisjoint(named)
    }


@table(command_tables.PASSED_UNRUN)
def test_a_command_that_would_do_no_harm_passes(asker, line):
    assert decide(asker, line) == ("none", "")


@table(command_tables.UNREAD)
def test_an_unreadable_command_brings_a_warning(asker, line):
    assert decide(asker, line)[0] == "warn"


@pytest.mark.parametrize(
    ("line", "safe"),
    [
        ("git add -A", "git add -- mine mine-new own/edited own/new"),
        ("git add mine && git commit -m 'a b'", "git commit -m 'a b' -- mine"),
        ("git add own/new; git commit -m x", "git add -- own/new && git commit -m x -- own/new"),
        ("git checkout .", "git restore -- mine own/edited"),
        ("rm mine-new new.txt", "rm -- mine-new"),
    ],
)
def test_the_safe_command_does_the_same_to_the_askers_own_files(asker, line, safe):
    assert SAFE_COMMAND.fullmatch(decide(asker, line)[1])[1] == safe
