"""Declares `install` and `uninstall`, which manage agents' hooks and the daemon's service.

Both commands run in the caller's process.
"""

import argparse
import os
import shlex
import subprocess
import sys

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.deleting import delete_own_folder
from worktreed.base.errors import operational_failure
from worktreed.base.paths import state_dir
from worktreed.base.wire import to_json
from worktreed.cli import daemon_control
from worktreed.cli.command import Command, Group, Output, Request, format_warnings, lines
from worktreed.install import agent_hooks, service, settings_file
from worktreed.install.file_edits import FileEdit, InstallRecord, InstallStep
from worktreed.install.statusline_entry import has_other_statusline
from worktreed.lifecycle.directory_trees import delete_tree
from worktreed.system.services import manager

_TARGETS = [service.INSTALL_TARGET_NAME, *HOOKS_BY_AGENT]
_SERVICE_MANAGER_TIMEOUT_S = 120
_PAST_TENSE = {
    "write": "Wrote",
    "delete": "Deleted",
    "run": "Ran",
    "keep": "Kept",
    "unchanged": "Unchanged:",
}


class _Installer:
    """Carries out the steps of one command, and lists them. A dry run only lists them."""

    def __init__(self, request: Request) -> None:
        self._request, self.is_dry_run = request, request.args.dry_run
        self.installs = InstallRecord()
        self.steps: list[InstallStep] = []
        self.warnings: list[str] = []

    def apply_edits(self, edits: list[FileEdit]) -> None:
        for edit in edits:
            step = self.installs.step_for(edit)
            if not (edit.is_uninstall and step.action == "unchanged"):
                self.steps.append(step)
            if edit.target in HOOKS_BY_AGENT:
                self.warnings.extend(agent_hooks.side_effects(edit))
            if not self.is_dry_run:
                self.installs.apply(edit)

    def run_commands(self, commands: list[list[str]]) -> None:
        for argv in commands:
            if cause := None if self.is_dry_run else _run_and_explain_failure(argv):
                manual_command = " && ".join(map(shlex.join, commands))
                self.warnings.append(
                    f"{argv[0]} failed: {cause}. Where it works, run: {manual_command}"
                )
                return
            self.steps.append(InstallStep("run", shlex.join(argv)))

    def try_commands(self, commands: list[list[str]]) -> None:
        """Run commands that fail when they have nothing to do, and list those that succeed."""
        for argv in commands:
            if self.is_dry_run or not _run_and_explain_failure(argv):
                self.steps.append(InstallStep("run", shlex.join(argv)))

    def output(self, closing_note: str = "") -> Output:
        def describe(step: InstallStep) -> str:
            would = self.is_dry_run and step.action != "unchanged"
            verb = f"Would {step.action}" if would else _PAST_TENSE[step.action]
            return f"{verb} {step.subject}" + (f": {step.note}" if step.note else "")

        text = lines(
            *map(describe, self.steps),
            *([closing_note] if closing_note and not self.is_dry_run else []),
        )
        if self._request.args.json:
            text = (
                to_json({"dryRun": self.is_dry_run, "steps": self.steps, "warnings": self.warnings})
                + "\n"
            )
        return Output(text or lines("Nothing to undo"), format_warnings(self.warnings))


def _run_and_explain_failure(argv: list[str]) -> str | None:
    """Run a program. Return why it failed, or None if it succeeded."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SERVICE_MANAGER_TIMEOUT_S,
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
    target, installer = request.args.target, _Installer(request)
    hooks = HOOKS_BY_AGENT.get(target)
    if request.args.worktrees and not (hooks and hooks.has_worktree_events):
        raise operational_failure(
            "--worktrees is only for claude", "run the command without --worktrees"
        )
    if request.args.statusline and target != "claude":
        raise operational_failure(
            "--statusline is only for claude", "run the command without --statusline"
        )
    # Use the program's full path, because an agent or a service manager may not have the shell's
    # PATH.
    program = os.path.abspath(sys.argv[0])
    if target == service.INSTALL_TARGET_NAME:
        daemon = f"{os.path.dirname(os.path.realpath(program))}/worktreed"
        installer.apply_edits(service.install_edits(daemon))
        if not (manager.PASSES_THE_SOCKET or installer.is_dry_run):
            daemon_control.stop()
        installer.try_commands(manager.unload_commands())
        installer.run_commands(manager.start_commands())
    else:
        edits = agent_hooks.install_edits(
            target, program, worktrees=request.args.worktrees, statusline=request.args.statusline
        )
        installer.apply_edits(edits)
        if request.args.statusline and has_other_statusline(
            settings_file.parse(edits[0].path, edits[0].content)
        ):
            installer.warnings.append(
                f"{edits[0].path} already has a status line, which was kept. To show ours in it, "
                "have its command pass its input to: worktreectl statusline --claude"
            )
    return installer.output(hooks.note_after_install if hooks else "")


def _uninstall(request: Request) -> Output:
    target, installer = request.args.target, _Installer(request)
    if request.args.purge and target != "all":
        raise operational_failure(
            "--purge is only for `uninstall all`", "run the command without --purge"
        )
    targets = _TARGETS if target == "all" else [target]
    # Read all settings files first, so that one that does not parse stops the command before any
    # change.
    edits = [
        edit
        for name in targets
        if name in HOOKS_BY_AGENT
        for edit in agent_hooks.uninstall_edits(name, installer.installs)
    ]
    if service.INSTALL_TARGET_NAME in targets and (
        units := installer.installs.paths_of(service.INSTALL_TARGET_NAME)
    ):
        installer.run_commands(manager.stop_commands())
        edits += [
            FileEdit(
                service.INSTALL_TARGET_NAME, path, None, is_wholly_ours=True, is_uninstall=True
            )
            for path in units
        ]
    installer.apply_edits(edits)
    if target == "all" and (installer.is_dry_run or daemon_control.stop()):
        installer.steps.append(InstallStep("run", "worktreectl daemon stop"))
    if request.args.purge and os.path.isdir(state_dir()):
        installer.steps.append(InstallStep("delete", state_dir(), "with the snapshots"))
        if not installer.is_dry_run:
            _delete_state_directory()
    return installer.output()


def _delete_state_directory() -> None:
    # A check may have left read-only folders in its scratch worktree, as Go does.
    if os.path.lexists(checks := f"{state_dir()}/checks"):
        delete_tree(checks)
    delete_own_folder(state_dir())


def _arguments(parser: argparse.ArgumentParser, targets: list[str]) -> None:
    parser.add_argument("target", choices=targets)
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")


def _install_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments(parser, _TARGETS)
    parser.add_argument(
        "--worktrees",
        action="store_true",
        help="for claude: also have it make and remove its worktrees through worktreed",
    )
    parser.add_argument(
        "--statusline",
        action="store_true",
        help="for claude: also show our status line in it, unless it has another one",
    )


def _uninstall_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments(parser, [*_TARGETS, "all"])
    parser.add_argument(
        "--purge",
        action="store_true",
        help="with `all`: also delete the state directory: snapshots, approvals, logs and the rest",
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
