"""This module holds the rules for programs that run git for you: `gh`, `glab` and `worktreectl`."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from worktreed.base.disk_spelling import ListedSpellings
from worktreed.base.errors import Failure
from worktreed.base.paths import is_selected
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.effects import Effect, EffectKind, OpenRepo, PathChange
from worktreed.hooks.guard.shell.calls import Call, directory_after_cd
from worktreed.hooks.guard.shell.check_setting import variables_overriding_check
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout, WorkKind
from worktreed.worktrees.layout import find_worktree

_FORGE_VALUE_OPTIONS = (
    "-R --repo -b --body --branch --base -F --body-file -t --subject -A --author-email "
    "--match-head-commit --comment --name --source --worktree"
)
# A pull request is given by its number or address, or else by the name of its branch.
_NUMBER_OR_ADDRESS = re.compile(rf"#?[0-9]+|https?://.*|.*{UNKNOWN}.*")
_DIRECTORY_OPTIONS = "-C --repo-path --project-dir"


def git_equivalent(call: Call) -> list[str] | None:
    """Return a git command with the local effect of a call of `gh` or `glab`, if that has one."""
    options = ParsedArguments(call.argv[1:], _FORGE_VALUE_OPTIONS)
    switch = ["switch", UNKNOWN]
    if options.has("-h --help"):
        return None
    match options.operands:
        case ["pr" | "mr", "checkout" | "co", *_] | ["co", *_]:
            pass
        case ["issue", "develop", *_] if options.has("-c --checkout"):
            pass
        case ["stack", action, *_] if action not in ("list", "ls", "view"):
            pass
        # After either of these, `gh` leaves the request's branch in order to delete it.
        case ["pr", "merge" | "close", *request] if options.has("-d --delete-branch"):
            if options.has("-R --repo"):
                return None
            if request and not _NUMBER_OR_ADDRESS.fullmatch(request[0]):
                return ["git", "branch", "-D", request[0]]
        case ["repo", "sync"]:
            # The forge knows which branch is the default, so both usual names count.
            branches = options.values("-b --branch") or ["main", "master"]
            return ["git", "fetch", "upstream", *(f"{name}:{name}" for name in branches)]
        case _:
            return None
    if not (worktrees := options.values("--worktree")):
        return ["git", *switch]
    # A worktree that exists already is switched to the request's branch.
    path = directory_after_cd(call.cwd, worktrees[-1])
    if path and os.path.lexists(f"{path}/.git"):
        return ["git", "-C", path, *switch]
    return ["git", "worktree", "add", worktrees[-1]]


class WorktreectlCall:
    """One call of `worktreectl`. Only a forced removal, a carry and a rewind need the guard.

    The others check their own changes. So `land`, `sync` and `undo` pass beside a coworker, where
    git's own merge or rebase would not. They also leave no footprint, so that the files which they
    bring in are no session's edits.
    """

    def __init__(self, call: Call, open_repo: OpenRepo) -> None:
        self._call, self._open = call, open_repo
        self._options = ParsedArguments(
            call.argv[1:],
            f"{_DIRECTORY_OPTIONS} --id --owner --base --only --into --to -m --message",
        )
        self.subcommand, *self._operands = self._options.operands or [""]
        self.cwd = call.cwd
        for directory in self._options.values(_DIRECTORY_OPTIONS):
            self.cwd = directory_after_cd(self.cwd, directory)

    @property
    def makes_checkout(self) -> bool:
        if self.subcommand == "switch":
            return self._options.has("-c --create")
        return self.subcommand in ("create", "undo")

    @property
    def is_forced_removal(self) -> bool:
        return self.subcommand in ("remove", "rm") and self._options.has("--force")

    @property
    def approves_commands(self) -> bool:
        return self.subcommand == "trust" and not self._options.has("--list --revoke -h --help")

    @property
    def skips_check(self) -> bool:
        if self.subcommand != "land" or self._options.has("--dry-run -h --help"):
            return False
        return self._options.has("--no-check") or bool(variables_overriding_check(self._call.env))

    @property
    def is_carry(self) -> bool:
        asks_for_help = self._options.has("-h --help")
        return self.subcommand == "create" and self._options.has("--carry") and not asks_for_help

    @property
    def is_rewind(self) -> bool:
        return self.subcommand == "rewind" and not self._options.has("--list --dry-run -h --help")

    async def rewound_directories(self) -> list[str]:
        """Return a directory in each checkout that `rewind` may change."""
        if self.cwd is None:
            return []
        if not (names := self._options.all_operands[1:2]):
            return [self.cwd]
        if UNKNOWN in names[0]:
            return [each.path for each in await (await self._open(self.cwd)).worktrees()]
        return await self._roots_named(names)

    async def rewind_effect(self, checkout: TargetCheckout) -> Effect:
        """Any uncommitted file counts, because planning the rewind would take a hook too long."""
        dirty = await checkout.dirty_paths(WorkKind.TRACKED | WorkKind.UNTRACKED)
        # A path that ends in a slash is another checkout, which a rewind leaves alone.
        return Effect(EffectKind.DISCARD, [path for path in dirty if not path.endswith("/")])

    async def carry_effect(self, checkout: TargetCheckout) -> Effect:
        """Return what `create --carry` would take out of the checkout."""
        # This import is late because it loads much of `create`, and a carry is a rare command.
        from worktreed.lifecycle.carry_plan import SETUP_FILES, path_in_checkout

        root = (await checkout.repo()).here.require_root()
        dirty = await checkout.dirty_paths(WorkKind.TRACKED | WorkKind.UNTRACKED)
        only, selected = self._options.values("--only"), {""}
        # A path that only running the command would reveal may be any.
        if only and UNKNOWN not in "".join(only):
            found = [await read_in_thread(path_in_checkout, root, checkout.cwd, p) for p in only]
            spellings = ListedSpellings(root, dirty)
            selected = await read_in_thread(
                lambda: {each for p in found if p is not None for each in spellings.all_of(p)}
            )
        files = [
            path
            for path in dirty
            # A path that ends in a slash is another checkout, which a carry leaves alone.
            if is_selected(path, selected)
            and not path.endswith("/")
            and os.path.basename(path) not in SETUP_FILES
        ]
        return Effect(EffectKind.CARRY, files)

    async def forced_removals(self) -> list[PathChange]:
        names = [*self._options.values("--id"), *self._operands, *(self._options.paths or ())]
        return [
            PathChange(EffectKind.DELETE, root, True, command=self._call.display_text)
            for root in await self._roots_named(names)
        ]

    async def wrapped_call(self) -> Call | None:
        """Return the call that `run` or `switch` would make in an existing worktree."""
        if not (argv := self._options.paths):
            return None
        if self.subcommand == "switch":
            return await self._call_after_switch(argv)
        if self.subcommand != "run" or UNKNOWN in "".join(self._operands):
            return None
        roots = await self._roots_named(self._operands[:1])
        return replace(self._call, argv=argv, cwd=roots[0]) if roots else None

    async def _call_after_switch(self, argv: list[str]) -> Call | None:
        name = "".join(self._operands[:1])
        # Only a name that is looked up among the worktrees themselves is followed. For `-` or a
        # pull request, the directory counts as unknown.
        if self.cwd is None or name == "-" or ":" in name or UNKNOWN in name:
            return replace(self._call, argv=argv, cwd=None)
        if self._operands:
            roots = await self._roots_named([name])
        else:
            roots = [(await (await self._open(self.cwd)).worktrees())[0].path]
        return replace(self._call, argv=argv, cwd=roots[0]) if roots else None

    async def _roots_named(self, names: Sequence[str]) -> list[str]:
        """Return the roots of these worktrees. An unknown name may be any linked worktree's."""
        if self.cwd is None:
            return []
        worktrees, roots = await (await self._open(self.cwd)).worktrees(), []
        for name in names:
            if UNKNOWN in name:
                roots += [each.path for each in worktrees[1:]]
            else:
                # `worktreectl` itself refuses a name that matches no worktree, or several.
                with contextlib.suppress(Failure):
                    roots.append(find_worktree(worktrees, name, self.cwd).path)
        return roots
