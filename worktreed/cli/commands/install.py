"""`install` and `uninstall`. These run in the caller's process."""

import argparse
import os
import shlex
import subprocess
import sys

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import operational
from worktreed.base.paths import state_dir
from worktreed.base.wire import to_json
from worktreed.cli import control
from worktreed.cli.command import Command, Group, Output, Request, lines, warnings
from worktreed.install import agent_hooks, service
from worktreed.install.file_edits import FileEdit, InstallRecord, InstallStep

_TARGETS = [service.TARGET, *HOOKS_BY_AGENT]
_MANAGER_DEADLINE_S = 120
_DONE = {
    "write": "Wrote",
    "delete": "Deleted",
    "run": "Ran",
    "keep": "Kept",
    "unchanged": "Unchanged:",
}


class _Run:
    def __init__(self, request: Request) -> None:
        self._request, self.is_dry = request, request.args.dry_run
        self.installs = InstallRecord()
        self.steps: list[InstallStep] = []
        self.warnings: list[str] = []

    def edit(self, edits: list[FileEdit]) -> None:
        for edit in edits:
            step = self.installs.step_for(edit)
            if not (edit.is_last and step.action == "unchanged"):
                self.steps.append(step)
            if not self.is_dry:
                self.installs.apply(edit)

    def command(self, commands: list[list[str]]) -> None:
        for argv in commands:
            if cause := None if self.is_dry else _failure_of(argv):
                by_hand = " && ".join(map(shlex.join, commands))
                self.warnings.append(f"{argv[0]} failed: {cause}. Where it works, run: {by_hand}")
                return
            self.steps.append(InstallStep("run", shlex.join(argv)))

    def output(self, closing: str = "") -> Output:
        def said(step: InstallStep) -> str:
            would = self.is_dry and step.action != "unchanged"
            verb = f"Would {step.action}" if would else _DONE[step.action]
            return f"{verb} {step.subject}" + (f": {step.note}" if step.note else "")

        text = lines(*map(said, self.steps), *([closing] if closing and not self.is_dry else []))
        if self._request.args.json:
            text = (
                to_json({"dryRun": self.is_dry, "steps": self.steps, "warnings": self.warnings})
                + "\n"
            )
        return Output(text or lines("Nothing to undo"), warnings(self.warnings))


def _failure_of(argv: list[str]) -> str | None:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_MANAGER_DEADLINE_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (
        (os.fsdecode(done.stderr).strip() or f"exit status {done.returncode}")
        if done.returncode
        else None
    )


def _install(request: Request) -> Output:
    target, run = request.args.target, _Run(request)
    hooks = HOOKS_BY_AGENT.get(target)
    if request.args.worktrees and not (hooks and hooks.has_worktree_events):
        raise operational("--worktrees is only for claude", "leave it out")
    # By its full path: an agent or a service manager may not have the shell's PATH.
    program = os.path.abspath(sys.argv[0])
    if target == service.TARGET:
        daemon = f"{os.path.dirname(os.path.realpath(program))}/worktreed"
        run.edit(service.installation(daemon))
        if sys.platform == "darwin" and not run.is_dry:
            control.stop()
        run.command(service.starting())
    else:
        run.edit(agent_hooks.installation(target, program, worktrees=request.args.worktrees))
    return run.output(hooks.note_after_install if hooks else "")


def _uninstall(request: Request) -> Output:
    target, run = request.args.target, _Run(request)
    if request.args.purge and target != "all":
        raise operational("--purge is only for `uninstall all`", "leave it out")
    targets = _TARGETS if target == "all" else [target]
    # All are read first, so that one which does not parse stops it before any change.
    edits = [
        e
        for name in targets
        if name in HOOKS_BY_AGENT
        for e in agent_hooks.removal(name, run.installs)
    ]
    if service.TARGET in targets and (units := run.installs.paths_of(service.TARGET)):
        run.command(service.stopping())
        edits += [FileEdit(service.TARGET, path, None, True, is_last=True) for path in units]
    run.edit(edits)
    if target == "all" and (run.is_dry or control.stop()):
        run.steps.append(InstallStep("run", "worktreectl daemon stop"))
    if request.args.purge and os.path.isdir(state_dir()):
        run.steps.append(InstallStep("delete", state_dir(), "with the snapshots"))
        if not run.is_dry:
            delete_own_folder(state_dir())
    return run.output()


def _arguments(parser: argparse.ArgumentParser, targets: list[str]) -> None:
    parser.add_argument("target", choices=targets)
    parser.add_argument("--dry-run", action="store_true", help="say what would change")


def _install_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments(parser, _TARGETS)
    parser.add_argument(
        "--worktrees",
        action="store_true",
        help="for claude: also make and remove its own worktrees with `create` and `remove`",
    )


def _uninstall_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments(parser, [*_TARGETS, "all"])
    parser.add_argument(
        "--purge", action="store_true", help="with all: also erase snapshots, registry and log"
    )


COMMANDS = (
    Command(
        name="install",
        summary="add the hooks to an agent, or run the daemon as a service",
        group=Group.SET_UP,
        position=10,
        example="install claude",
        arguments=_install_arguments,
        run=_install,
    ),
    Command(
        name="uninstall",
        summary="undo an install; `all` also stops the daemon",
        group=Group.SET_UP,
        position=20,
        example="uninstall all",
        arguments=_uninstall_arguments,
        run=_uninstall,
    ),
)
