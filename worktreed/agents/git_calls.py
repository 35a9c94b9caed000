"""From the programs that a command runs to the git commands among them, each with its effect."""

import contextlib
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from worktreed.agents.effects import EFFECTS, Effect
from worktreed.agents.options import Options
from worktreed.agents.place import Place
from worktreed.agents.shell import Call, Unreadable, calls_in, moved_to
from worktreed.agents.words import UNKNOWN
from worktreed.base.errors import Failure
from worktreed.base.paths import is_within
from worktreed.git.discovery import top_level
from worktreed.tracking.facts import Repo

Open = Callable[[str], Awaitable[Repo]]

_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
# git lets no alias take the name of one of its own commands.
_SURELY_NO_ALIAS = frozenset("status diff log show fetch push branch rev-parse grep".split())
_MOST_ALIASES = 10
_MOST_GIT_CALLS = 200
_LONGEST_SHOWN = 120


@dataclass(frozen=True, slots=True)
class Hazard:
    command: str
    repo: Repo
    effect: Effect


@dataclass(slots=True)
class _GitCall:
    cwd: str | None
    git_dir: str | None
    work_tree: str | None
    settings: dict[str, str] = field(default_factory=dict)
    # The subcommand and its arguments.
    words: list[str] = field(default_factory=list)

    def take(self, words: list[str]) -> None:
        """Reads git's own options off the front."""
        while words and words[0].startswith("-"):
            option, joined, value = words[0].partition("=")
            words = words[1:]
            if option in _VALUED and not joined:
                value, *words = words or [""]
            if option == "-C":
                self.cwd = moved_to(self.cwd, value)
            elif option == "-c":
                key, _, self.settings[key.lower()] = value.partition("=")
            elif option == "--git-dir":
                self.git_dir = value
            elif option == "--work-tree":
                self.work_tree = value
            elif option in ("-h", "--help", "-v", "--version"):
                words = []
        self.words = words


class Finder:
    def __init__(self, open_repo: Open, env: Mapping[str, str]) -> None:
        self._open, self._env = open_repo, env
        self.hazards: list[Hazard] = []
        # Places where something may be deleted that the guard does not rule on.
        self.worth_saving: list[str | None] = []
        self._makes_checkouts = self._makes_folders = False
        self._new_repositories: list[str] = []
        self._git_calls = 0

    async def read(self, calls: list[Call], depth: int = 0) -> None:
        for call in calls:
            if call.program == "git" and self._git_calls < _MOST_GIT_CALLS:
                self._git_calls += 1
                git = _GitCall(call.cwd, call.env.get("GIT_DIR"), call.env.get("GIT_WORK_TREE"))
                git.take(call.argv[1:])
                # If it fails for us, as outside a repository, it will fail for the caller too.
                with contextlib.suppress(Failure, OSError, ValueError, Unreadable):
                    await self._git(call, git, depth)
            elif call.program == "rm":
                paths = (moved_to(call.cwd, word) for word in Options(call.argv[1:]).all_operands)
                self.worth_saving += [path and top_level(path) for path in paths]
            elif [call.program, *call.argv[1:3]] == ["gh", "pr", "checkout"]:
                await self.read([replace(call, argv=["git", "switch", UNKNOWN])], depth)
            elif call.program == "mkdir":
                self._makes_folders = True
            elif call.program in ("worktreectl", "gh", "cp", "tar"):
                self._makes_checkouts = True

    async def _git(self, call: Call, git: _GitCall, depth: int) -> None:
        name, *arguments = git.words or [""]
        if name in ("clone", "init") or git.words[:2] == ["worktree", "add"]:
            self._note_new_checkout(git)
            return
        # The word after -m is a message, whatever it looks like.
        if (
            not name
            or name in _SURELY_NO_ALIAS
            or Options(arguments, "-m --message -e").has("-h --help")
        ):
            return
        if (place := await self._place(git)) is None:
            self.worth_saving += [None] * (name in EFFECTS)
        elif name not in EFFECTS:
            await self._alias(call, git, place, depth)
        elif effect := await EFFECTS[name](place, arguments):
            self.hazards.append(Hazard(_shown(call), await place.repo(), effect))

    def _note_new_checkout(self, git: _GitCall) -> None:
        self._makes_checkouts = True
        if git.words[0] == "init":
            operands = Options(git.words[1:], "-b --initial-branch --template").operands
            made = moved_to(git.cwd, "".join(operands[:1]))
            if made and not os.path.lexists(f"{made}/.git"):
                self._new_repositories.append(made)

    async def _place(self, git: _GitCall) -> Place | None:
        cwd = start = git.cwd
        if git.work_tree is not None:
            start = moved_to(cwd, git.work_tree)
        if git.git_dir is not None:
            start = await self._checkout_for(moved_to(cwd, git.git_dir), start)
        if start is None or any(is_within(start, made) for made in self._new_repositories):
            return None
        # A folder that the command is yet to make is in the checkout around it, unless it is one.
        while not os.path.isdir(start):
            if self._makes_checkouts or not self._makes_folders:
                return None
            start = os.path.dirname(start)
        return Place(partial(self._open, start), cwd or start)

    async def _checkout_for(self, git_dir: str | None, work_tree: str | None) -> str | None:
        """Its index and HEAD are at stake, wherever the files are said to be."""
        if git_dir is None or work_tree is None:
            return None
        repo = await self._open(os.path.dirname(git_dir) if os.path.isfile(git_dir) else git_dir)
        owners = (w for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)
        return next((worktree.path for worktree in owners if not worktree.bare), None)

    async def _alias(self, call: Call, git: _GitCall, place: Place, depth: int) -> None:
        name, *arguments = git.words
        key = f"alias.{name.lower()}"
        repo = await place.repo()
        meaning = git.settings.get(key) or (await repo.config()).get(key)
        if not meaning or depth > _MOST_ALIASES:
            return
        if meaning.startswith("!"):
            script = meaning[1:] + ' "$@"' * bool(arguments)
            top = repo.here.root or place.cwd
            await self.read(calls_in(script, top, self._env, arguments), depth + 1)
        else:
            git.take([*shlex.split(meaning), *arguments])
            await self._git(replace(call, argv=["git", *git.words]), git, depth + 1)


def _shown(call: Call) -> str:
    command = " ".join(["git", *call.argv[1:]]).replace(UNKNOWN, "...")
    return command if len(command) <= _LONGEST_SHOWN else command[:_LONGEST_SHOWN] + "..."
