"""Declares `doctor`, which checks the installation and suggests a fix for each problem.

The command runs in the caller's process, so that it can tell why the daemon cannot be used. A
signal is one kind of evidence that someone else works in a checkout, and a signal is blind when it
could not be checked. The guard is the hook that judges agents' shell commands.
"""

import argparse
import shutil
import time
from collections.abc import Iterator
from typing import Literal, TypeVar

from worktreectl.address import socket_path
from worktreed.api import queries, rescue, verdict
from worktreed.api.method import AnyMethod, Params
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.event_loop import run_async
from worktreed.base.text import plural
from worktreed.base.wire import Model, to_json
from worktreed.cli import daemon_control, display
from worktreed.cli.command import Command, Group, Output, Request, lines
from worktreed.cli.doctor_check import Check
from worktreed.cli.doctor_commands import check_commands
from worktreed.cli.doctor_hooks import AgentListing, check_hooks, check_silent_agents
from worktreed.cli.doctor_notify import check_notify
from worktreed.cli.doctor_settings import check_settings
from worktreed.cli.self_test.run import DEFAULT_EDITS, self_test
from worktreed.client import DAEMON_SETTLE, Client, returning
from worktreed.git.config import Config
from worktreed.git.runner import Git
from worktreed.git.worktrees import Worktree
from worktreed.hooks.guard.shell.reader import parser_fault
from worktreed.install.native_client import installed_client, is_native, native_build
from worktreed.lifecycle.trash_size import TrashWarning, trash_warning
from worktreed.provision.nested_root import (
    NESTED_ROOT_FIX,
    NESTED_ROOT_PROBLEM,
    has_nested_root_problem,
)
from worktreed.rescue.damaged_store import stores_set_aside
from worktreed.rescue.database import snapshot_store_dir
from worktreed.rescue.notices import recent_notices
from worktreed.tracking.repo import DirectSource

Result = TypeVar("Result")

_TIMEOUT_S = 60
# Each tool maps to what happens without it, and to its home page.
_OPTIONAL_TOOLS = {
    "direnv": ("no .envrc is loaded in a provisioned worktree", "https://direnv.net"),
    "uv": ("Python installs use the slower pip", "https://docs.astral.sh/uv/"),
    "task": ("taskwarrior claims are not looked for", "https://taskwarrior.org"),
}
_FIX_FOR_WATCHES = (
    "ignore large generated folders; or raise WORKTREED_MAX_WATCHES, and the kernel's "
    "fs.inotify.max_user_watches, then `worktreectl daemon stop`"
)
_FIX_FOR_CACHE = (
    "answers are still right, only slower; the cache needs a local disk, and either inotify or a "
    "git that has the fsmonitor daemon"
)
_FIX_FOR_BLIND_SIGNAL = {
    "processes": "run outside the sandbox, or install the hooks, which run outside it",
    "taskwarrior": "see that `task +ACTIVE export` works, or raise WORKTREED_TASK_TIMEOUT",
    "drift": "take a new baseline: worktreectl claim",
}
_WATCH_WARNING_RATIO = 0.9
_MAX_NOTICE_AGE_S = 86400


# systemd may run a daemon of another build, so these types hold only the fields that are read.
class _Signal(Model):
    """One signal of a verdict. `blind` says why it could not be checked."""

    blind: str | None = None


class _Verdict(Model):
    """The part of a verdict that says which signals could not be checked."""

    repo_root: str
    blind_signals: list[str]
    signals: dict[str, _Signal]


class _SnapshotHistory(Model):
    """The part of the result of `rescue.list` that warns of gaps in protection."""

    warnings: list[str]


def _ask_about(path: str, method: AnyMethod, result: type[Result], **params: object) -> Result:
    with Client(timeout_s=_TIMEOUT_S) as client:
        return client.call(returning(method, result), method.parse({"path": path, **params}))


def _check_git(request: Request) -> Check:
    try:
        git = run_async(Git.checked, request.invocation.env)
    except Failure as failure:
        return Check("git", "fail", failure.message, failure.hint)
    return Check("git", "ok", "{}.{}".format(*git.version) + f" at {git.binary}")


def _check_client() -> Check:
    client, slower = installed_client(), "so every command and hook waits for Python to start"
    if not (client and is_native(client)):
        fix = "install a C compiler, then reinstall worktreed without the installer's cache"
        return Check("client", "note", f"the native client was not built, {slower}", fix)
    if not native_build():
        return Check("client", "note", f"the locale is not UTF-8, {slower}", "use a UTF-8 locale")
    return Check("client", "ok", f"native, at {client}")


def _check_daemon(request: Request) -> Iterator[Check]:
    try:
        daemon_control.ensure_this_build()
        repository_checks = list(_check_repository(request))
        with Client(timeout_s=_TIMEOUT_S) as client:
            status = client.call(DAEMON_SETTLE, Params())
    except (Failure, OSError) as error:
        failure = as_failure(error)
        yield Check("socket", "fail", f"{failure.message}, so every command asks git", failure.hint)
        return
    how = "started by systemd" if status.activated else "started on demand"
    yield Check(
        "socket", "ok", f"{socket_path()}: daemon {status.version}, pid {status.pid}, {how}"
    )
    if any(repo.watcher == "watchfiles" for repo in status.repos):
        yield Check(
            "watches",
            "warn",
            "only watchfiles is in use, so git answers every query",
            "unset WORKTREED_WATCHER, then `worktreectl daemon stop`",
        )
    elif status.max_watches is None:
        yield Check("watches", "ok", "there is no budget, since inotify is not in use")
    else:
        is_nearly_full = status.watches >= status.max_watches * _WATCH_WARNING_RATIO
        used = f"{status.watches:,} of a budget of {status.max_watches:,} in use"
        yield (
            Check("watches", "warn", used, _FIX_FOR_WATCHES)
            if is_nearly_full
            else Check("watches", "ok", used)
        )
    trees = [tree for repo in status.repos for tree in repo.worktrees]
    yield Check("cache", "ok", f"{plural(sum(tree.cached for tree in trees), 'worktree')} cached")
    for tree in (tree for tree in trees if not tree.cached):
        reason = tree.reason or ""
        fix = (
            _FIX_FOR_WATCHES
            if status.max_watches is not None and ("budget" in reason or "limit" in reason)
            else _FIX_FOR_CACHE
        )
        yield Check("cache", "warn", f"{tree.path} is not cached: {reason}", fix)
    yield from repository_checks


def _check_repository(request: Request) -> Iterator[Check]:
    try:
        listing = _ask_about(request.path(), queries.list_worktrees, AgentListing, pr=False)
        found = _ask_about(request.path(), verdict.verdict, _Verdict)
    except Failure as failure:
        status: Literal["note", "fail"] = "note" if failure.code is Code.NOT_A_REPO else "fail"
        yield Check("signals", status, f"not checked: {failure.message}", failure.hint)
        return
    for name in found.blind_signals:
        fix = _FIX_FOR_BLIND_SIGNAL.get(name, "mend that; until then, `clear` proves nothing")
        yield Check("signals", "warn", f"{name} is blind: {found.signals[name].blind}", fix)
    if not found.blind_signals:
        yield Check("signals", "ok", f"none is blind in {found.repo_root}")
    yield from _check_protection(request, found.repo_root)
    yield from check_silent_agents(listing)


def _check_protection(request: Request, root: str) -> Iterator[Check]:
    """Report each gap in the protection that snapshots and the guard give this checkout."""
    warnings = []
    try:
        warnings = _ask_about(request.path(), rescue.rescue_list, _SnapshotHistory).warnings
    except Failure as failure:
        detail = f"the snapshots cannot be read, and saving may have stopped: {failure.message}"
        yield Check("rescue", "warn", detail, failure.hint)
    notices = recent_notices(root, _MAX_NOTICE_AGE_S)
    for warning in (each for each in warnings if each not in {n.message for n in notices}):
        yield Check("rescue", "warn", warning, "until that changes, wiped work may stay lost")
    for notice in notices:
        ago = display.duration(time.time() - notice.time)
        yield Check("guard" if notice.root else "rescue", "warn", f"{ago} ago, {notice.message}")


def _check_shell_parser() -> Iterator[Check]:
    if fault := parser_fault():
        detail = f"{fault}, so only plain git commands are judged"
        yield Check("guard", "fail", detail, "reinstall worktreed, with tree-sitter 0.25 or newer")


def _check_damaged_stores() -> Iterator[Check]:
    for store in stores_set_aside(snapshot_store_dir()):
        fix = "`git cat-file --batch-all-objects --batch` there prints its files; then delete it"
        yield Check("rescue", "warn", f"a damaged snapshot store was set aside in {store}", fix)


def _check_hooks(request: Request) -> Iterator[Check]:
    try:
        directory = request.path()
    except Failure:
        # The caller's directory has been deleted, which the check of the signals reports.
        directory = "/"
    return check_hooks(directory)


async def _read_repository(request: Request) -> tuple[str, Config, Worktree, TrashWarning | None]:
    repo = await DirectSource().open(await Git.checked(request.invocation.env), request.path())
    main = (await repo.worktrees())[0]
    return repo.here.common_dir, await repo.config(), main, await trash_warning(repo, fresh=True)


def _check_configuration(request: Request) -> Iterator[Check]:
    try:
        common_dir, config, main, trash = run_async(_read_repository, request)
    except (Failure, OSError):
        # The checks of git and of the repository report this.
        return
    yield from check_settings(config)
    yield from run_async(check_commands, request.path(), config)
    if trash:
        yield Check("trash", "warn", trash.message, trash.hint)
    if not main.bare and has_nested_root_problem(config, main.path):
        yield Check("root", "warn", NESTED_ROOT_PROBLEM, NESTED_ROOT_FIX)
    yield from check_notify(common_dir, config, request.invocation.env)


def _check_optional_tools() -> Iterator[Check]:
    for name, (consequence, url) in _OPTIONAL_TOOLS.items():
        if path := shutil.which(name):
            yield Check(name, "ok", path)
        else:
            yield Check(name, "note", f"not installed, so {consequence}", f"if you want it: {url}")


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="test the cache and the trash in a scratch repository, and print a report",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="with --self-test, repeat an earlier run's edits"
    )
    parser.add_argument(
        "--edits",
        type=int,
        metavar="N",
        help=f"with --self-test, make this many edits (default: {DEFAULT_EDITS})",
    )


def _doctor(request: Request) -> Output:
    if request.args.self_test:
        return self_test(request)
    if (request.args.seed, request.args.edits) != (None, None):
        raise Failure(
            Code.INVALID_PARAMS, "--seed and --edits are for the self-test", "add --self-test"
        )
    checks = [
        git := _check_git(request),
        _check_client(),
        *(_check_daemon(request) if git.status == "ok" else ()),
        *_check_damaged_stores(),
        *_check_shell_parser(),
        *_check_hooks(request),
        *_check_configuration(request),
        *_check_optional_tools(),
    ]
    text = []
    for check in checks:
        text.append(f"{check.status:5} {check.name:8} {check.detail}")
        if check.fix:
            text.append(f"{'':14} fix: {check.fix}")
    stdout = to_json({"checks": checks}) + "\n" if request.args.json else lines(*text)
    return Output(stdout, exit_code=int(any(check.status == "fail" for check in checks)))


COMMANDS = (
    Command(
        name="doctor",
        summary="check the installation, and suggest a fix for each problem",
        group=Group.SET_UP,
        position=30,
        example="doctor",
        arguments=_arguments,
        run=_doctor,
    ),
)
