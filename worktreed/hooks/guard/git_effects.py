"""This module holds the guard's rules: what each git subcommand would do to a shared checkout.

A rule is an async function that is given the checkout and the words after the subcommand. It
returns an `Effect`, or None if the command is harmless. A rule only describes the effect:
`decision.py` denies the command if a coworker would be harmed, and a snapshot saves the files.

To add a rule for another git command:

1. Write the function here; `_read_tree` is a short one to copy. Parse the words with
   `ParsedArguments`, naming the options that take a value, and ask the `TargetCheckout` which
   uncommitted files are at stake. Return early where the words alone show that the command is
   harmless, so that the repository is not opened. Any word may contain `UNKNOWN`, which stands for
   text that only running the shell command would reveal.
2. Add the function to `EFFECTS`, at the end of this file, under the subcommand's name.
3. If that name is in `HARMLESS_SUBCOMMANDS` in `shell/calls.py`, remove it there, or the rule never
   runs. If the rule needs a new `EffectKind`, add its verb and its advice in `decision.py`, and
   check how `add_hazard` in `checkouts_at_risk.py` treats it.
4. Add commands that must be denied, and ones that must pass, to `tests/hooks/test_commands.py`, and
   add the command to the table in `docs/guard.md`.

`clone`, `init`, `submodule` and `worktree add` never reach `EFFECTS`: `git_calls.py` handles them.
"""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from worktreed.base.paths import is_real_folder, is_within
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout, WorkKind

# This matches pathspecs that name no particular file, such as `.`, `:/`, `*` and exclusions.
_MATCH_ALL_PATHSPEC = re.compile(
    r"(:/|:\(top\))?(\.{1,2}/)*(\.{1,2}|\*{1,2})?|:[!^].*|:\(exclude\).*"
)
_STASH_ENTRY = re.compile(r"(?:refs/)?stash(?:@\{([0-9]{1,6})\})?|([0-9]{1,6})")
_PATHSPEC_FROM_FILE = "--pathspec-from-file"


class EffectKind(Enum):
    """What a git command does to uncommitted work. `decision.py` has the wording for each kind."""

    # The edits are thrown away, as by `git reset --hard`.
    DISCARD = auto()
    # Untracked files are deleted, as by `git clean`.
    DELETE = auto()
    # The work is staged or committed, whoever wrote it, as by `git add -A`. It stays on disk.
    STAGE_OR_COMMIT = auto()
    # The work is moved into the stash.
    STASH = auto()


@dataclass(slots=True)
class Effect:
    """What one git command would do if it ran now."""

    kind: EffectKind = EffectKind.DISCARD
    # `kind` applies to these files, which have uncommitted work now. The list may well be empty.
    files: list[str] = field(default_factory=list)
    moves_head: bool = False
    # The command would delete the other checkouts at these paths.
    removed_worktrees: list[str] = field(default_factory=list)
    # The command would drop the stash entries at these positions.
    dropped_stash_positions: Sequence[int] = ()


def _paths(options: ParsedArguments, given: Sequence[str]) -> Sequence[str]:
    """Return the given paths, or one unknown path if the command reads its paths from a file."""
    return [UNKNOWN] if options.has(_PATHSPEC_FROM_FILE) else given


def _names_everything(checkout: TargetCheckout, paths: Sequence[str]) -> bool:
    """Return whether a path covers the whole current folder, as `.` does.

    A file or a folder that is given by name is assumed to be the caller's own work.
    """
    return any(
        _MATCH_ALL_PATHSPEC.fullmatch(path)
        or (
            UNKNOWN not in path
            and is_within(checkout.cwd, os.path.realpath(os.path.join(checkout.cwd, path)))
        )
        for path in paths
    )


async def _add(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"--chmod {_PATHSPEC_FROM_FILE}")
    if options.has(
        f"-n --dry-run -p --patch -i --interactive -e -N --intent-to-add {_PATHSPEC_FROM_FILE}"
    ):
        return None
    paths, only_tracked = options.all_operands, options.has("-u --update --renormalize")
    if not (
        _names_everything(checkout, paths) if paths else only_tracked or options.has("-A --all")
    ):
        return None
    kinds = WorkKind.UNSTAGED if only_tracked else WorkKind.UNSTAGED | WorkKind.UNTRACKED
    return Effect(EffectKind.STAGE_OR_COMMIT, await checkout.dirty_paths(kinds, paths))


async def _commit(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    value_options = (
        "-m --message -F --file -C -c -t --author --date --fixup --squash --trailer --cleanup"
    )
    # `-u` and `-S` take a value only if it is joined to them, so drop those words before parsing.
    options = ParsedArguments(
        [w for w in arguments if not re.fullmatch(r"-[uS]\w+", w)], value_options
    )
    takes_all_edits = options.has("-a --all") or _names_everything(checkout, options.all_operands)
    if options.has("--dry-run --short --porcelain") or not (
        takes_all_edits or options.has("--amend")
    ):
        return None
    files = (
        await checkout.dirty_paths(WorkKind.UNSTAGED, options.all_operands)
        if takes_all_edits
        else []
    )
    return Effect(EffectKind.STAGE_OR_COMMIT, files, moves_head=options.has("--amend"))


async def _stash(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    has_action = bool(arguments) and not arguments[0].startswith("-")
    action = arguments[0] if has_action else "push"
    options = ParsedArguments(
        arguments[1:] if has_action else arguments, f"-m --message {_PATHSPEC_FROM_FILE}"
    )
    if action in ("push", "save"):
        kinds = WorkKind.STAGED if options.has("-S --staged") else WorkKind.TRACKED
        kinds |= (
            WorkKind.UNTRACKED if options.has("-u --include-untracked -a --all") else WorkKind(0)
        )
        paths = _paths(options, options.all_operands if action == "push" else ())
        return Effect(EffectKind.STASH, await checkout.dirty_paths(kinds, paths))
    if action == "clear":
        return Effect(dropped_stash_positions=range(1 << 30))
    if action not in ("pop", "drop", "branch"):
        return None
    named = options.operands[1:] if action == "branch" else options.operands
    match = _STASH_ENTRY.fullmatch(named[0] if named else "0")
    dropped_stash_positions = [int(match[1] or match[2] or 0)] if match else []
    return Effect(moves_head=action == "branch", dropped_stash_positions=dropped_stash_positions)


async def _split_commit(
    checkout: TargetCheckout, options: ParsedArguments
) -> tuple[str | None, Sequence[str]]:
    """Split the operands into a commit, or None if the first operand is not one, and paths."""
    first, rest = options.operands[:1], options.operands[1:]
    if not first:
        return None, _paths(options, options.paths or ())
    if (
        options.paths is None
        and not await checkout.commit_of(first[0])
        and await checkout.is_path(first[0])
    ):
        return None, options.operands
    return first[0], _paths(options, [*rest, *(options.paths or ())])


async def _reset(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, _PATHSPEC_FROM_FILE)
    commit, paths = await _split_commit(checkout, options)
    moves = not paths and commit is not None and not await checkout.is_at(commit)
    if options.has("--soft --keep"):
        return Effect(moves_head=moves)
    kinds = WorkKind.STAGED if options.has("--merge") else WorkKind.ONLY_IN_INDEX
    files = await checkout.dirty_paths(WorkKind.TRACKED if options.has("--hard") else kinds, paths)
    return Effect(files=files, moves_head=moves and not options.has("-p --patch"))


async def _change_branch(
    checkout: TargetCheckout, target: str | None, *, is_new_head: bool, force: bool
) -> Effect:
    stays = not is_new_head and target in (None, "HEAD", "@", (await checkout.status()).branch)
    return Effect(
        files=await checkout.dirty_paths(WorkKind.TRACKED) if force else [], moves_head=not stays
    )


async def _checkout(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"-b -B --orphan {_PATHSPEC_FROM_FILE}")
    is_new_head, force = options.has("-b -B --orphan --detach -d"), options.has("-f --force")
    commit, paths = (None, ()) if is_new_head else await _split_commit(checkout, options)
    if paths and commit:
        return Effect(files=await checkout.overwritten_from(commit, paths))
    if paths or options.has("-p --patch"):
        return Effect(files=await checkout.dirty_paths(WorkKind.UNSTAGED, paths))
    return await _change_branch(checkout, commit, is_new_head=is_new_head, force=force)


async def _switch(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-c --create -C --force-create --orphan")
    given = {name for name, _ in options.given}
    is_new_head = bool(
        given & {"-c", "--create", "-C", "--force-create", "--orphan", "-d", "--detach"}
    )
    force = bool(given & {"-f", "--force", "--discard-changes"})
    return await _change_branch(
        checkout, next(iter(options.all_operands), None), is_new_head=is_new_head, force=force
    )


async def _restore(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"-s --source {_PATHSPEC_FROM_FILE}")
    if not (paths := _paths(options, options.all_operands)) and not options.has("-p --patch"):
        return None
    kinds = WorkKind.UNSTAGED
    if options.has("-S --staged"):
        kinds = WorkKind.TRACKED if options.has("-W --worktree") else WorkKind.ONLY_IN_INDEX
    if kinds != WorkKind.ONLY_IN_INDEX and (sources := options.values("-s --source")):
        return Effect(files=await checkout.overwritten_from(sources[-1], paths))
    return Effect(files=await checkout.dirty_paths(kinds, paths))


async def _clean(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-e --exclude")
    if options.has("-n --dry-run"):
        return None
    repo = await checkout.repo()
    force_count, config = len(options.values("-f --force")), await repo.config()
    needs_force = config.get("clean.requireForce") is None or config.is_true("clean.requireForce")
    if needs_force and not force_count and not options.has("-i"):
        return None
    flags = [flag for flag in ("-d", "-x", "-X") if options.has(flag)] + ["-f"] * force_count
    flags += [f"--exclude={each}" for each in options.values("-e --exclude") if UNKNOWN not in each]
    deleted = await checkout.deleted_by_clean(flags, options.all_operands)
    paths = [f"{repo.here.root}/{path}".rstrip("/") for path in deleted]
    nested = [w.path for w in await repo.worktrees() if any(is_within(w.path, p) for p in paths)]
    files = [name for name, path in zip(deleted, paths, strict=True) if not _is_empty_folder(path)]
    return Effect(EffectKind.DELETE, files, removed_worktrees=nested if force_count > 1 else [])


def _is_empty_folder(path: str) -> bool:
    return is_real_folder(path) and not any(files for _, _, files in os.walk(path))


async def _integrate(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `pull`, `merge` or `rebase`."""
    options = ParsedArguments(arguments, "-m --message -F -s -X -x --exec --onto")
    if options.has("--abort --skip"):
        return await _abort_or_skip(checkout, arguments)
    # Finishing an operation that is under way is not a new move of HEAD, and denying it would leave
    # everyone stuck in the middle of that operation.
    if options.has("--continue --quit --edit-todo --show-current-patch --dry-run"):
        return None
    return Effect(moves_head=True)


async def _abort_or_skip(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `--abort` or `--skip` on a paused operation.

    This is the whole rule for `cherry-pick`, `revert` and `am`, which otherwise only add commits.
    """
    if (
        not ParsedArguments(arguments, "-m").has("--abort --skip")
        or not await checkout.has_paused_operation()
    ):
        return None
    return Effect(files=await checkout.dirty_paths(WorkKind.TRACKED), moves_head=True)


async def _worktree(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments)
    if options.operands[:1] != ["remove"] or not options.has("-f --force"):
        return None
    names = [name.rstrip("/") for name in options.all_operands[1:] if UNKNOWN not in name]
    paths = [os.path.realpath(os.path.join(checkout.cwd, name)) for name in names]
    linked = [worktree.path for worktree in (await (await checkout.repo()).worktrees())[1:]]
    # git also accepts the last components of a worktree's path, if they match only one worktree.
    by_ending = [path for path in linked if any(path.endswith(f"/{name}") for name in names)]
    named = by_ending if len(by_ending) == 1 else [path for path in linked if path in paths]
    return Effect(
        removed_worktrees=[path for path in linked if any(is_within(path, top) for top in named)]
    )


async def _rm(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, _PATHSPEC_FROM_FILE)
    paths = _paths(options, options.all_operands)
    if not (paths and options.has("-f --force")) or options.has("-n --dry-run"):
        return None
    kinds = WorkKind.ONLY_IN_INDEX if options.has("--cached") else WorkKind.TRACKED
    return Effect(files=await checkout.dirty_paths(kinds, paths))


async def _bisect(_place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    only_reads = not arguments or arguments[0] in ("log", "terms", "view", "visualize", "help")
    return None if only_reads or "--no-checkout" in arguments else Effect(moves_head=True)


async def _set_ref(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `update-ref` or `symbolic-ref`."""
    operands = ParsedArguments(arguments, "-m").operands
    if len(operands) < 2 or operands[0] not in (
        "HEAD",
        f"refs/heads/{(await checkout.status()).branch}",
    ):
        return None
    return Effect(moves_head=True)


async def _read_tree(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments)
    discards = options.has("--reset") and options.has("-u") and not options.has("-n --dry-run")
    return Effect(files=await checkout.dirty_paths(WorkKind.TRACKED)) if discards else None


async def _checkout_index(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "--prefix")
    if not options.has("-f --force") or options.has("--prefix --temp"):
        return None
    return Effect(files=await checkout.dirty_paths(WorkKind.UNSTAGED, options.all_operands))


EFFECTS: dict[str, Callable[[TargetCheckout, Sequence[str]], Awaitable[Effect | None]]] = {
    **dict.fromkeys(("add", "stage"), _add),
    **dict.fromkeys(("pull", "merge", "rebase"), _integrate),
    **dict.fromkeys(("cherry-pick", "revert", "am"), _abort_or_skip),
    **dict.fromkeys(("update-ref", "symbolic-ref"), _set_ref),
    "commit": _commit,
    "stash": _stash,
    "reset": _reset,
    "checkout": _checkout,
    "switch": _switch,
    "restore": _restore,
    "clean": _clean,
    "worktree": _worktree,
    "rm": _rm,
    "bisect": _bisect,
    "read-tree": _read_tree,
    "checkout-index": _checkout_index,
}
