"""From the programs that a command runs to the git commands among them, each with its effect."""

import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.paths import is_within
from worktreed.hooks.guard.git_arguments import Options
from worktreed.hooks.guard.git_effects import EFFECTS, Effect
from worktreed.hooks.guard.shell.calls import CHECKOUT_MAKERS, HARMLESS_SUBCOMMANDS, Call, moved_to
from worktreed.hooks.guard.shell.reader import read_command
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout
from worktreed.tracking.facts import Repo

OpenRepo = Callable[[str], Awaitable[Repo]]

_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_MAX_ALIASES = 10
_MAX_DELETIONS = 5000
_MAX_SHOWN = 120
# These can discard the files inside a submodule.
_SUBMODULE_ACTIONS = {"update", "foreach", "deinit"}


@dataclass(frozen=True, slots=True)
class Hazard:
    command: str
    repo: Repo
    effect: Effect
    reaches_submodules: bool = False


@dataclass(frozen=True, slots=True)
class Deletion:
    # Absolute. It may be a pattern, or have unknown parts.
    path: str
    is_recursive: bool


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


class HazardFinder:
    def __init__(self, open_repo: OpenRepo, env: Mapping[str, str], seconds: float) -> None:
        self._open, self._env = open_repo, env
        self._seconds, self._began = seconds, anyio.current_time()
        self.hazards: list[Hazard] = []
        # What the guard does not rule on, but saves first.
        self.deletions: list[Deletion] = []
        # Whether something may be destroyed in a place that could not be worked out.
        self.has_unknown_target = False
        # Whether that may be a whole folder, with any worktree that lies in it.
        self.deletes_unknown_folder = False
        # Why some of the command was not read, and why a git command could not be judged.
        self.gaps: list[str] = []
        self.failures: list[str] = []
        self._makes_checkouts = self._makes_folders = False
        self._new_repositories: list[str] = []
        self._forms: set[tuple[str | None, ...]] = set()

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
        """`aliases` are the git commands whose expansion led here."""
        reading = await read_command(command, cwd, self._env, arguments, self._seconds * 0.75)
        self.gaps += reading.gaps
        for call in reading.calls:
            await self._call(call, aliases)

    async def _call(self, call: Call, aliases: Sequence[list[str]]) -> None:
        if [call.program, *call.argv[1:3]] == ["gh", "pr", "checkout"]:
            call = replace(call, argv=["git", "switch", UNKNOWN])
        if call.program == "git":
            await self._git_in_time(call, aliases)
        elif call.program == "rm":
            options = Options(call.argv[1:])
            self._note_deletions(call.cwd, options.all_operands, options.has("-r -R --recursive"))
        elif call.program == "mkdir":
            self._makes_folders = True
        elif call.program in CHECKOUT_MAKERS:
            self._makes_checkouts = True

    def _note_deletions(self, cwd: str | None, words: list[str], is_recursive: bool) -> None:
        for word in filter(None, words):
            if word[0] == UNKNOWN or (cwd is None and word[0] != "/"):
                self.has_unknown_target = True
                self.deletes_unknown_folder |= is_recursive
            elif len(self.deletions) < _MAX_DELETIONS:
                path = os.path.normpath(os.path.join(cwd or "/", word))
                # With a final slash, `rm` goes through a link to the folder behind it.
                self.deletions.append(Deletion(path + "/" * word.endswith("/"), is_recursive))
            else:
                self.gaps.append("it deletes too many paths")
                return

    async def _git_in_time(self, call: Call, aliases: Sequence[list[str]]) -> None:
        if self._forms:
            await anyio.lowlevel.checkpoint()
        # When time gets short, it is kept for the commands that are unlike the earlier ones.
        if call.form in self._forms and anyio.current_time() - self._began > self._seconds * 0.6:
            self.gaps.append("it runs git too many times")
            return
        self._forms.add(call.form)
        git = _GitCall(call.cwd, call.env.get("GIT_DIR"), call.env.get("GIT_WORK_TREE"))
        git.take(call.argv[1:])
        try:
            await self._git(call, git, aliases)
        except (Failure, OSError) as error:
            # Outside a repository, the command will fail for the caller too.
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                self.failures.append(describe(error))
        except ValueError:
            self.gaps.append("a git command in it is malformed")

    async def _git(self, call: Call, git: _GitCall, aliases: Sequence[list[str]]) -> None:
        name, *arguments = git.words or [""]
        if name in ("clone", "init") or git.words[:2] == ["worktree", "add"]:
            self._note_new_checkout(git)
            return
        # The word after -m is a message, whatever it looks like.
        options = Options(arguments, "-m --message -e")
        if not name or name in HARMLESS_SUBCOMMANDS or options.has("-h --help"):
            return
        if git.words[:2] == ["worktree", "remove"]:
            # Even without --force, git deletes the edits that status does not show.
            self._note_deletions(git.cwd, options.all_operands[1:], is_recursive=True)
        if (place := await self._place(git)) is None:
            self.has_unknown_target |= name in EFFECTS
        elif name == "submodule":
            if not _SUBMODULE_ACTIONS.isdisjoint(options.operands[:1]):
                self.hazards.append(Hazard(_shown(call), await place.repo(), Effect(), True))
        elif name not in EFFECTS:
            await self._alias(call, git, place, aliases)
        elif effect := await EFFECTS[name](place, arguments):
            repo = await place.repo()
            recurses = (
                name == "rm"
                or options.has("--recurse-submodules")
                or "submodule.recurse" in git.settings
                or (await repo.config()).is_true("submodule.recurse")
            )
            self.hazards.append(Hazard(_shown(call), repo, effect, recurses))

    def _note_new_checkout(self, git: _GitCall) -> None:
        self._makes_checkouts = True
        if git.words[0] == "init":
            operands = Options(git.words[1:], "-b --initial-branch --template").operands
            made = moved_to(git.cwd, "".join(operands[:1]))
            if made and not os.path.lexists(f"{made}/.git"):
                self._new_repositories.append(made)

    async def _place(self, git: _GitCall) -> TargetCheckout | None:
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
        return TargetCheckout(partial(self._open, start), cwd or start)

    async def _checkout_for(self, git_dir: str | None, work_tree: str | None) -> str | None:
        """Its index and HEAD are at stake, wherever the files are said to be."""
        if git_dir is None or work_tree is None:
            return None
        repo = await self._open(os.path.dirname(git_dir) if os.path.isfile(git_dir) else git_dir)
        owners = (w for w in await repo.worktrees() if w.git_dir == repo.here.git_dir)
        return next((worktree.path for worktree in owners if not worktree.bare), None)

    async def _alias(
        self, call: Call, git: _GitCall, place: TargetCheckout, aliases: Sequence[list[str]]
    ) -> None:
        name, *arguments = git.words
        key, expanding = f"alias.{name.lower()}", [place.cwd, *git.words]
        repo = await place.repo()
        meaning = git.settings.get(key) or (await repo.config()).get(key)
        # An alias that leads back to itself has nothing more to show.
        if not meaning or expanding in aliases:
            return
        if len(aliases) > _MAX_ALIASES:
            self.gaps.append("its git aliases are nested too deeply")
        elif meaning.startswith("!"):
            script = meaning[1:] + ' "$@"' * bool(arguments)
            await self.read(script, repo.here.root or place.cwd, arguments, [*aliases, expanding])
        else:
            git.take([*shlex.split(meaning), *arguments])
            await self._git(replace(call, argv=["git", *git.words]), git, [*aliases, expanding])


def _shown(call: Call) -> str:
    command = " ".join(["git", *call.argv[1:]]).replace(UNKNOWN, "...")
    return command if len(command) <= _MAX_SHOWN else command[:_MAX_SHOWN] + "..."
