"""This module finds the git commands and deletions in a shell command, and what each would do.

The `shell` package lists the programs that the command would run. For each call of git, this module
works out which checkout it acts in, expands aliases, and applies the rule from `git_effects.py`.
The result is a list of *hazards*, which `decision.py` then judges.
"""

import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.paths import is_within
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.guard import effects
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.file_commands import path_changes
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.guard.git_effects import EFFECTS, Effect
from worktreed.hooks.guard.shell.budget import OverBudget, pattern_budget
from worktreed.hooks.guard.shell.calls import Call, directory_after_cd
from worktreed.hooks.guard.shell.programs import (
    ARCHIVE_PROGRAMS,
    FILE_PROGRAMS,
    HARMLESS_SUBCOMMANDS,
)
from worktreed.hooks.guard.shell.reader import read_command
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout
from worktreed.tracking.repo import Repo

OpenRepo = Callable[[str], Awaitable[Repo]]

# These options of git itself, which come before the subcommand, take a value.
_GLOBAL_VALUE_OPTIONS = (
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
)
_MAX_ALIAS_DEPTH = 10
_MAX_DELETIONS = 5000
# These actions of `git submodule` can discard the files inside a submodule.
_SUBMODULE_ACTIONS = {"update", "foreach", "deinit"}


@dataclass(frozen=True, slots=True)
class Hazard:
    """A git command that could destroy work or disturb others in a checkout."""

    command: str
    repo: Repo
    effect: Effect
    # This is true if the command may also discard work inside submodules.
    reaches_submodules: bool = False


@dataclass(frozen=True, slots=True)
class Deletion:
    """A path that `rm`, or a command with the same effect, would delete."""

    # The path is absolute. It may be a shell pattern, or contain `UNKNOWN`.
    path: str
    is_recursive: bool


@dataclass(slots=True)
class _GitCall:
    """One call of git, with git's own options separated from the subcommand."""

    cwd: str | None
    git_dir: str | None
    work_tree: str | None
    settings: dict[str, str] = field(default_factory=dict)
    # These are the subcommand and its arguments.
    words: list[str] = field(default_factory=list)

    def parse_global_options(self, words: list[str]) -> None:
        """Apply git's own options from the front of `words`, and keep the remaining words."""
        while words and words[0].startswith("-"):
            option, joined, value = words[0].partition("=")
            words = words[1:]
            if option in _GLOBAL_VALUE_OPTIONS and not joined:
                value, *words = words or [""]
            if option == "-C":
                self.cwd = directory_after_cd(self.cwd, value)
            elif option == "-c":
                key, _, self.settings[key.lower()] = value.partition("=")
            elif option == "--git-dir":
                self.git_dir = value
            elif option == "--work-tree":
                self.work_tree = value
            elif option in ("-h", "--help", "-v", "--version"):
                words = []
        self.words = words


class HazardFinder:
    """This class reads a shell command, and collects its hazards and its deletions."""

    def __init__(self, open_repo: OpenRepo, env: Mapping[str, str], seconds: float) -> None:
        self._open, self._env = open_repo, env
        self._seconds, self._began = seconds, anyio.current_time()
        self.hazards: list[Hazard] = []
        # The guard never denies a deletion, but it saves the files first.
        self.deletions: list[Deletion] = []
        # This is true if the command may destroy files in a place that could not be worked out.
        self.has_unknown_target = False
        # This is true if that place may be a whole folder, including any worktree inside it.
        self.deletes_unknown_folder = False
        # `gaps` says why part of the command was not read, and `failures` says why a git command
        # could not be judged.
        self.gaps: list[str] = []
        self.failures: list[str] = []
        self.footprint = Footprint()
        self._pattern_budget = pattern_budget()
        self._makes_checkouts = self._makes_folders = False
        self._new_repositories: list[str] = []
        # These are the signatures (see `Call.signature`) of the git calls examined so far.
        self._signatures: set[tuple[str | None, ...]] = set()

    @property
    def is_harmless(self) -> bool:
        is_all_read = not (self.has_unknown_target or self.gaps or self.failures)
        return is_all_read and not (self.hazards or self.deletions)

    async def read(
        self,
        command: str,
        cwd: str | None,
        arguments: Sequence[str] = (),
        aliases: Sequence[list[str]] = (),
    ) -> None:
        """Examine a shell command that starts in `cwd`, with `arguments` as `$1`, `$2` and so on.

        `aliases` lists the git aliases whose expansion led to this command.
        """
        reading = await read_command(command, cwd, self._env, arguments, self._seconds * 0.75)
        self.gaps += reading.gaps
        self.footprint.work_directories += reading.work_directories
        # The part of a command that could not be read is taken to work where the command starts.
        self.footprint.work_directories += [cwd] if cwd and reading.gaps else []
        for call in reading.calls:
            await self._examine_call(call, aliases)

    async def _examine_call(self, call: Call, aliases: Sequence[list[str]]) -> None:
        if [call.program, *call.argv[1:3]] == ["gh", "pr", "checkout"]:
            call = replace(call, argv=["git", "switch", UNKNOWN])
        if call.program == "git":
            await self._examine_git_if_time_allows(call, aliases)
        elif call.program in FILE_PROGRAMS:
            await self._examine_file_call(call)
        elif call.program == "mkdir":
            self._makes_folders = True
        elif call.program in ARCHIVE_PROGRAMS:
            self._makes_checkouts = True
        elif not {"create", "undo", "clone", "--worktree"}.isdisjoint(call.argv[1:]):
            self._makes_checkouts = True
            self.footprint.makes_checkouts |= (
                call.program == "worktreectl" or "create" not in call.argv
            )

    async def _examine_file_call(self, call: Call) -> None:
        try:
            changes, directories = await read_in_thread(path_changes, call, self._pattern_budget)
        except OverBudget as over:
            self.gaps.append(str(over))
            return
        self.footprint.work_directories += directories
        self.footprint.add_changes(changes, call.cwd)
        self._makes_checkouts |= call.program == "cp"
        for change in changes:
            if change.kind is effects.EffectKind.DELETE and call.program != "ln":
                self._note_deletions("/", [change.path], change.is_recursive)

    def _note_deletions(self, cwd: str | None, words: list[str], is_recursive: bool) -> None:
        for word in filter(None, words):
            if word[0] == UNKNOWN or (cwd is None and word[0] != "/"):
                self.has_unknown_target = True
                self.deletes_unknown_folder |= is_recursive
            elif len(self.deletions) < _MAX_DELETIONS:
                path = os.path.normpath(os.path.join(cwd or "/", word))
                # Keep a final slash, because with one `rm` follows a link to the folder behind it.
                if word.endswith("/"):
                    path += "/"
                self.deletions.append(Deletion(path, is_recursive))
            else:
                self.gaps.append("it deletes too many paths")
                return

    async def _examine_git_if_time_allows(self, call: Call, aliases: Sequence[list[str]]) -> None:
        """Examine a call of git if time allows, and record any failure instead of raising it."""
        if self._signatures:
            await anyio.lowlevel.checkpoint()
        # When time runs short, spend the rest on the commands that differ from the earlier ones.
        if (
            call.signature in self._signatures
            and anyio.current_time() - self._began > self._seconds * 0.6
        ):
            self.gaps.append("it runs git too many times")
            return
        self._signatures.add(call.signature)
        git = _GitCall(call.cwd, call.env.get("GIT_DIR"), call.env.get("GIT_WORK_TREE"))
        git.parse_global_options(call.argv[1:])
        try:
            await self._examine_git(call, git, aliases)
        except (Failure, OSError) as error:
            # Outside a repository the command itself will fail, so there is nothing to report.
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                self.failures.append(describe(error))
        except ValueError:
            self.gaps.append("a git command in it is malformed")

    async def _examine_git(self, call: Call, git: _GitCall, aliases: Sequence[list[str]]) -> None:
        name, *arguments = git.words or [""]
        if name in ("clone", "init") or git.words[:2] == ["worktree", "add"]:
            self._note_new_checkout(git)
            return
        # The word after `-m` is a message, even if it looks like an option.
        options = ParsedArguments(arguments, "-m --message -e")
        if not name or name in HARMLESS_SUBCOMMANDS or options.has("-h --help"):
            return
        if git.words[:2] == ["worktree", "remove"]:
            # Even without `--force`, git deletes the edits that `git status` does not show.
            self._note_deletions(git.cwd, options.all_operands[1:], is_recursive=True)
        if name in ("rm", "mv") and not options.has("-n --dry-run --cached"):
            await self._examine_file_call(replace(call, argv=git.words, cwd=git.cwd))
        checkout = await self._target_checkout(git)
        self.footprint.add_git_command(git.words, checkout.start if checkout else None)
        if checkout is None:
            self.has_unknown_target |= name in EFFECTS
        elif name == "submodule":
            if not _SUBMODULE_ACTIONS.isdisjoint(options.operands[:1]):
                self.hazards.append(
                    Hazard(call.display_text, await checkout.repo(), Effect(), True)
                )
        elif name in ("branch", "fetch", "push", "mv", "apply"):
            return
        elif name not in EFFECTS:
            await self._expand_alias(call, git, checkout, aliases)
        elif effect := await EFFECTS[name](checkout, arguments):
            repo = await checkout.repo()
            recurses = (
                name == "rm"
                or options.has("--recurse-submodules")
                or "submodule.recurse" in git.settings
                or (await repo.config()).is_true("submodule.recurse")
            )
            self.hazards.append(Hazard(call.display_text, repo, effect, recurses))

    def _note_new_checkout(self, git: _GitCall) -> None:
        self._makes_checkouts = self.footprint.makes_checkouts = True
        if git.words[0] == "init":
            operands = ParsedArguments(git.words[1:], "-b --initial-branch --template").operands
            made = directory_after_cd(git.cwd, "".join(operands[:1]))
            if made and not os.path.lexists(f"{made}/.git"):
                self._new_repositories.append(made)

    async def _target_checkout(self, git: _GitCall) -> TargetCheckout | None:
        """Return the checkout that the call acts in, or None if it is unknown or yet to be made."""
        cwd = start = git.cwd
        if git.work_tree is not None:
            start = directory_after_cd(cwd, git.work_tree)
        if git.git_dir is not None:
            start = await self._checkout_for(directory_after_cd(cwd, git.git_dir), start)
        if start is None or any(is_within(start, made) for made in self._new_repositories):
            return None
        # A folder that the command has yet to create belongs to the checkout around it, unless the
        # command may create that folder as a checkout of its own.
        while not os.path.isdir(start):
            if self._makes_checkouts or not self._makes_folders:
                return None
            start = os.path.dirname(start)
        return TargetCheckout(partial(self._open, start), cwd or start, start)

    async def _checkout_for(self, git_dir: str | None, work_tree: str | None) -> str | None:
        """Return the root of the checkout that owns `git_dir`.

        That checkout's index and HEAD are at stake, wherever `--work-tree` says that the files are.
        """
        if git_dir is None or work_tree is None:
            return None
        repo = await self._open(os.path.dirname(git_dir) if os.path.isfile(git_dir) else git_dir)
        owners = (w for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)
        return next((worktree.path for worktree in owners if not worktree.bare), None)

    async def _expand_alias(
        self, call: Call, git: _GitCall, checkout: TargetCheckout, aliases: Sequence[list[str]]
    ) -> None:
        name, *arguments = git.words
        key, expanding = f"alias.{name.lower()}", [checkout.cwd, *git.words]
        repo = await checkout.repo()
        definition = git.settings.get(key) or (await repo.config()).get(key)
        # An alias that leads back to itself has already been examined.
        if not definition or expanding in aliases:
            return
        if len(aliases) > _MAX_ALIAS_DEPTH:
            self.gaps.append("its git aliases are nested too deeply")
        elif definition.startswith("!"):
            script = f'{definition[1:]} "$@"' if arguments else definition[1:]
            await self.read(
                script, repo.here.root or checkout.cwd, arguments, [*aliases, expanding]
            )
        else:
            git.parse_global_options([*shlex.split(definition), *arguments])
            await self._examine_git(
                replace(call, argv=["git", *git.words]), git, [*aliases, expanding]
            )
