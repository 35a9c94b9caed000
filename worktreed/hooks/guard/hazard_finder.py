"""This module finds what each call in a shell command would do.

The `shell` package lists the programs that the command would run. For each call, this module
applies the program's rule: from `git_rules.py`, `file_commands.py` or `tool_commands.py`. The
result is a list of *hazards*, which `judge.py` then judges, and the command's footprint.
"""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import anyio

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.tasks import read_in_thread
from worktreed.hooks.guard import messages
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.earlier_calls import EarlierCalls, IndexChange
from worktreed.hooks.guard.effects import Effect, EffectKind, Hazard, OpenRepo, PathChange
from worktreed.hooks.guard.file_commands import expanded_words, path_changes
from worktreed.hooks.guard.footprint import Footprint
from worktreed.hooks.guard.git_calls import GitCall
from worktreed.hooks.guard.git_checkout_effects import HARD_RESET
from worktreed.hooks.guard.git_rules import RULES
from worktreed.hooks.guard.related_checkouts import checkout_at, original_of_copy
from worktreed.hooks.guard.shell import programs
from worktreed.hooks.guard.shell.budget import OverBudget, pattern_budget
from worktreed.hooks.guard.shell.calls import Call, directory_after_cd
from worktreed.hooks.guard.shell.check_setting import changes_check_setting
from worktreed.hooks.guard.shell.reader import read_command
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout
from worktreed.hooks.guard.tool_commands import WorktreectlCall, git_equivalent
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.tracking.repo import Repo

_MAX_NESTING = 10
_MAX_PATH_CHANGES = 50_000
_FALSE_VALUES = ("false", "no", "off", "0")

# These are the git aliases and other calls whose expansion led to a call, each with its directory.
Callers = Sequence[list[str]]


class HazardFinder:
    """This class reads a shell command, and collects its hazards and its changes to paths."""

    def __init__(self, open_repo: OpenRepo, env: Mapping[str, str], seconds: float) -> None:
        self._open, self._env = open_repo, env
        self._seconds, self._began = seconds, anyio.current_time()
        self.hazards: list[Hazard] = []
        # These take work away from whichever checkouts they reach. `path_effects.py` finds those.
        self.path_changes: list[PathChange] = []
        # This is true if the command may destroy files in a place that could not be worked out.
        self.has_unknown_target = False
        # This is true if that place may be a whole folder, including any worktree inside it.
        self.deletes_unknown_folder = False
        # `gaps` says why part of the command was not read, and `failures` says why a git command
        # could not be judged.
        self.gaps: list[str] = []
        self.failures: list[str] = []
        # If the command would do what only a person may, such as `trust`, this is the objection.
        self.only_for_a_person = ""
        self.footprint = Footprint()
        self._earlier = EarlierCalls(self.footprint.written_paths)
        self._pattern_budget = pattern_budget()
        # These are the signatures (see `Call.signature`) of the calls examined so far.
        self._signatures: set[tuple[str | None, ...]] = set()

    @property
    def is_harmless(self) -> bool:
        is_all_read = not (self.has_unknown_target or self.gaps or self.failures)
        return is_all_read and not (self.hazards or self.path_changes or self.only_for_a_person)

    async def read(
        self, command: str, cwd: str | None, arguments: Sequence[str] = (), callers: Callers = ()
    ) -> None:
        """Examine a shell command that starts in `cwd`, with `arguments` as `$1` and so on."""
        if len(callers) > _MAX_NESTING:
            self.gaps.append("its aliases or submodules are nested too deeply")
            return
        reading = await read_command(command, cwd, self._env, arguments, self._seconds * 0.75)
        self.gaps += reading.gaps
        self.footprint.work_directories += reading.work_directories
        # The part of a command that could not be read is taken to work where the command starts.
        self.footprint.work_directories += [cwd] if cwd and reading.gaps else []
        for call in reading.calls:
            await self._examine_if_time_allows(call, callers)

    async def _examine_if_time_allows(self, call: Call, callers: Callers) -> None:
        """Examine a call if time allows, and record any failure instead of raising it."""
        if self._signatures:
            await anyio.lowlevel.checkpoint()
        # When time runs short, spend the rest on the commands that differ from the earlier ones.
        is_late = anyio.current_time() - self._began > self._seconds * 0.6
        if is_late and call.signature in self._signatures:
            self.gaps.append("it runs git, or changes files, too many times")
            return
        self._signatures.add(call.signature)
        try:
            await self._examine(call, callers)
        except (Failure, OSError) as error:
            # Outside a repository the command itself will fail, so there is nothing to report.
            if not (isinstance(error, Failure) and error.code is Code.NOT_A_REPO):
                self.failures.append(describe(error))
        except OverBudget as over:
            self.gaps.append(str(over))
        except (ValueError, RecursionError):
            self.gaps.append("a command in it is malformed")

    async def _examine(self, call: Call, callers: Callers) -> None:
        if call.program in programs.FILE_PROGRAMS:
            self._add_path_changes(await self._changes_of(call))
        elif call.program == "mkdir":
            self._earlier.makes_folders = True
        elif call.program in programs.ARCHIVE_PROGRAMS:
            self._earlier.makes_checkouts = True
        elif call.program == "worktreectl":
            await self._examine_worktreectl(call, callers)
        elif changes_check_setting(call.program, call.argv[1:]):
            self.only_for_a_person = messages.ONLY_A_PERSON_SETS_THE_CHECK
        elif call.program != "git" and call.argv[1:3] == ["repo", "clone"]:
            self._note_new_checkout()
        elif argv := call.argv if call.program == "git" else git_equivalent(call):
            git = GitCall(call.cwd, call.env.get("GIT_DIR"), call.env.get("GIT_WORK_TREE"))
            git.parse_global_options(argv[1:])
            await self._examine_git(call, git, callers)

    async def _changes_of(self, call: Call) -> list[PathChange]:
        """Return the changes of a call of a file program, and add them to the footprint."""
        # A thread is needed only where the rule may read folders.
        if call.patterns or call.program not in (">", ">>", "rm"):
            changes, directories = await read_in_thread(path_changes, call, self._pattern_budget)
        else:
            changes, directories = path_changes(call, self._pattern_budget)
        self.footprint.work_directories += directories
        self.footprint.add_changes(changes, call.cwd)
        return changes

    def _add_path_changes(self, changes: Iterable[PathChange]) -> None:
        for change in changes:
            if change.source_folder:
                self._earlier.makes_checkouts = True
                if os.path.isfile(f"{change.source_folder}/.git"):
                    self._earlier.copied_worktrees[change.path] = change.source_folder
            if change.path == UNKNOWN:
                self.has_unknown_target |= change.kind is EffectKind.DELETE
                self.deletes_unknown_folder |= (
                    change.kind is EffectKind.DELETE and change.is_recursive
                )
            elif len(self.path_changes) >= _MAX_PATH_CHANGES:
                raise OverBudget("it changes too many paths")
            elif change.kind.takes_work_away:
                self.path_changes.append(change)

    async def _with_patterns_expanded(self, call: Call) -> Call:
        if not call.patterns:
            return call
        return replace(call, argv=await read_in_thread(expanded_words, call, self._pattern_budget))

    def _note_new_checkout(self) -> None:
        self._earlier.makes_checkouts = self.footprint.makes_checkouts = True

    async def _examine_worktreectl(self, call: Call, callers: Callers) -> None:
        tool = WorktreectlCall(call, self._open)
        if tool.makes_checkout:
            self._note_new_checkout()
            if tool.is_carry:
                await self._examine_carry(await self._with_patterns_expanded(call))
        if tool.approves_commands:
            self.only_for_a_person = messages.ONLY_A_PERSON_APPROVES
        elif tool.skips_check:
            self.only_for_a_person = messages.ONLY_A_PERSON_SKIPS_THE_CHECK
        elif tool.is_forced_removal:
            tool = WorktreectlCall(await self._with_patterns_expanded(call), self._open)
            self._add_path_changes(await tool.forced_removals())
        elif tool.is_rewind:
            await self._examine_rewind(call, tool)
        elif wrapped := await tool.wrapped_call():
            await self.read('"$@"', wrapped.cwd, wrapped.argv, [*callers, call.argv])

    async def _examine_rewind(self, call: Call, tool: WorktreectlCall) -> None:
        for directory in await tool.rewound_directories():
            if checkout := await self._target_checkout(GitCall(directory, None, None)):
                effect = await tool.rewind_effect(checkout)
                self.hazards.append(Hazard(call.display_text, await checkout.repo(), effect))

    async def _examine_carry(self, call: Call) -> None:
        tool = WorktreectlCall(call, self._open)
        if checkout := await self._target_checkout(GitCall(tool.cwd, None, None)):
            effect = await tool.carry_effect(checkout)
            self.hazards.append(Hazard(call.display_text, await checkout.repo(), effect))
        else:
            self.has_unknown_target = True

    async def _examine_git(self, call: Call, git: GitCall, callers: Callers) -> None:
        name, *arguments = git.words or [""]
        # The word after `-m` is a message, even if it looks like an option.
        options = ParsedArguments(arguments, "-m --message -e")
        # Only a whole word asks for help. The `h` in `-Xtheirs` is part of another option's value.
        asks_for_help = options.has("-h --help") and not {"-h", "--help"}.isdisjoint(arguments)
        if not name or name in programs.HARMLESS_SUBCOMMANDS or asks_for_help:
            return
        if name in ("clone", "init"):
            self._note_new_repository(git)
            return
        checkout = await self._target_checkout(git)
        self.footprint.add_git_command(git.words, checkout.start if checkout else None)
        if git.words[:2] == ["worktree", "add"]:
            self._note_new_checkout()
        elif name == "worktree":
            arguments = (await self._with_patterns_expanded(replace(call, argv=arguments))).argv
        if checkout is None:
            self.has_unknown_target |= name in programs.WORKING_SUBCOMMANDS
            return
        if name in ("rm", "mv") and not options.has("-n --dry-run --cached"):
            changes = await self._changes_of(replace(call, argv=git.words, cwd=git.cwd))
            if name == "mv":
                checkout.note(IndexChange.STAGED_BY_NAME, options.all_operands)
                self._add_path_changes(replace(c, command=call.display_text) for c in changes)
        if name == "clean" and git.settings.get("clean.requireforce") in _FALSE_VALUES:
            arguments = arguments if options.has("-f --force") else ["-f", *arguments]
        if name in RULES:
            if effect := await RULES[name](checkout, arguments):
                await self._add_git_effect(call, git, checkout, effect, callers)
        elif name not in programs.WORKING_SUBCOMMANDS:
            await self._expand_alias(call, git, checkout, callers)

    def _note_new_repository(self, git: GitCall) -> None:
        self._note_new_checkout()
        if git.words[0] == "init":
            operands = ParsedArguments(git.words[1:], "-b --initial-branch --template").operands
            made = directory_after_cd(git.cwd, "".join(operands[:1]))
            if made and not os.path.lexists(f"{made}/.git"):
                self._earlier.new_repositories.append(made)

    async def _target_checkout(self, git: GitCall) -> TargetCheckout | None:
        """Return the checkout that the call acts in, or None if it is unknown or yet to be made."""
        if (directory := await git.directory_in_checkout(self._open)) is None:
            return None
        if original := self._earlier.in_original(directory):
            return TargetCheckout(self._open, original, original, self._earlier, is_new_copy=True)
        if (start := self._earlier.existing_directory(directory)) is None:
            return None
        return TargetCheckout(self._open, git.cwd or start, start, self._earlier)

    async def _add_git_effect(
        self, call: Call, git: GitCall, checkout: TargetCheckout, effect: Effect, callers: Callers
    ) -> None:
        is_on_index = effect.kind in (EffectKind.STAGE, EffectKind.DISCARD_STAGED)
        if is_on_index and call.env.get("GIT_INDEX_FILE") and not effect.moves_head:
            return
        repo, command = await checkout.repo(), call.display_text
        if original := repo if checkout.is_new_copy else await original_of_copy(self._open, repo):
            is_shared = await _changes_index_or_head(effect, original)
            self.hazards.append(Hazard(command, original, Effect(is_from_copy=is_shared)))
            if checkout.is_new_copy:
                return
        self.hazards.append(Hazard(command, repo, effect))
        self._add_path_changes(replace(each, command=command) for each in effect.path_changes)
        scripts = effect.submodule_scripts
        if effect.kind is EffectKind.DISCARD and effect.discarded_pathspecs is not None:
            recurses = (await repo.config()).is_true("submodule.recurse")
            recurses |= "submodule.recurse" in git.settings or "--recurse-submodules" in git.words
            if recurses and "--no-recurse-submodules" not in git.words:
                roots = await checkout.submodules(effect.discarded_pathspecs)
                scripts = dict.fromkeys(roots, HARD_RESET)
        for root, script in scripts.items():
            if submodule := await checkout_at(self._open, root):
                # The script may also destroy files in ways that have no rule.
                whole = FilesAtRisk({""}, includes_index=True)
                self.hazards.append(Hazard(command, submodule, Effect(at_risk=whole)))
                first = len(self.hazards)
                await self.read(script, root, (), [*callers, [root, script]])
                self.hazards[first:] = [replace(h, command=command) for h in self.hazards[first:]]
                if git.words[:3] == ["submodule", "foreach", "--recursive"]:
                    await self._examine_git(call, GitCall(root, None, None, {}, git.words), callers)

    async def _expand_alias(
        self, call: Call, git: GitCall, checkout: TargetCheckout, callers: Callers
    ) -> None:
        name, *arguments = git.words
        key, expanding = f"alias.{name.lower()}", [checkout.cwd, *git.words]
        repo = await checkout.repo()
        definition = git.settings.get(key) or (await repo.config()).get(key)
        # An alias that leads back to itself has already been examined.
        if not definition or expanding in callers:
            return
        if definition.startswith("!"):
            script = f'{definition[1:]} "$@"' if arguments else definition[1:]
            await self.read(
                script, repo.here.root or checkout.cwd, arguments, [*callers, expanding]
            )
        elif len(callers) > _MAX_NESTING:
            self.gaps.append("its aliases or submodules are nested too deeply")
        else:
            git.parse_global_options([*shlex.split(definition), *arguments])
            expanded = replace(call, argv=["git", *git.words])
            await self._examine_git(expanded, git, [*callers, expanding])


async def _changes_index_or_head(effect: Effect, original: Repo) -> bool:
    """Return whether an effect in a copy of a worktree changes what it shares with the original."""
    if effect.moves_head or effect.kind in (EffectKind.STAGE, EffectKind.COMMIT):
        return True
    resets = effect.discarded_pathspecs is not None or effect.kind is EffectKind.DISCARD_STAGED
    entries = (await original.status(original.here)).entries
    return resets and any(entry.is_tracked and entry.staged_change for entry in entries)
