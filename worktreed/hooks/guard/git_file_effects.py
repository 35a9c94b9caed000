"""This module holds the rules for the git subcommands that change files, the index or the stash.

`git_rules.py` says what a rule is, and how to add one.
"""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from worktreed.base.disk_spelling import real_path
from worktreed.base.paths import is_within
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.earlier_calls import IndexChange
from worktreed.hooks.guard.effects import Effect, EffectKind, PathChange
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout, WorkKind

# This matches pathspecs that name no particular file, such as `.`, `:/`, `*` and exclusions.
_MATCH_ALL_PATHSPEC = re.compile(
    r"(:/|:\(top\))?(\.{1,2}/)*(\.{1,2}|\*{1,2})?|:[!^].*|:\(exclude\).*"
)
_STASH_ENTRY = re.compile(r"(?:refs/)?stash(?:@\{([0-9]{1,6})\})?|([0-9]{1,6})")
# Most ignored files can be built again. Files with these names are settings that someone wrote.
_LOCAL_SETTINGS = re.compile(r"(.*/)?(\.env[^/]*|[^/]*\.local(\.[^/]*)?)")
PATHSPEC_FROM_FILE = "--pathspec-from-file"
WHOLE_STASH = range(1 << 30)


def given_paths(options: ParsedArguments, given: Sequence[str]) -> Sequence[str]:
    """Return the given paths, or one unknown path if the command reads its paths from a file."""
    return [UNKNOWN] if options.has(PATHSPEC_FROM_FILE) else given


async def discarding(
    checkout: TargetCheckout, kinds: WorkKind, pathspecs: Sequence[str] = ()
) -> Effect:
    """Return the effect of discarding these kinds of work in the files that match."""
    files = await checkout.dirty_paths(kinds, pathspecs)
    if WorkKind.UNSTAGED not in kinds:
        checkout.note(IndexChange.UNSTAGED, pathspecs)
    if kinds == WorkKind.ONLY_IN_INDEX:
        return Effect(EffectKind.DISCARD_STAGED, files)
    return Effect(EffectKind.DISCARD, files, discarded_pathspecs=pathspecs)


async def overwriting(checkout: TargetCheckout, commit: str, pathspecs: Sequence[str]) -> Effect:
    """Return the effect of replacing the files that match with their versions in a commit."""
    files = await checkout.overwritten_from(commit, pathspecs)
    return Effect(EffectKind.DISCARD, files, discarded_pathspecs=pathspecs)


def _names_everything(checkout: TargetCheckout, paths: Sequence[str]) -> bool:
    """Return whether a path covers the whole current folder, as `.` does.

    What is given by name may be staged unless it is known to be another session's. Otherwise a
    session could never commit a file that cannot be proved to be its own.
    """
    return any(
        _MATCH_ALL_PATHSPEC.fullmatch(path)
        or (
            UNKNOWN not in path
            and is_within(checkout.cwd, real_path(os.path.join(checkout.cwd, path)))
        )
        for path in paths
    )


def _lister(
    checkout: TargetCheckout, kinds: WorkKind, paths: Sequence[str]
) -> Callable[[], Awaitable[list[str]]] | None:
    """Return a function that lists the changed files among the paths that are known."""
    known = [path for path in paths if UNKNOWN not in path]
    return partial(checkout.dirty_paths, kinds, known, only_as_now=True) if known else None


async def add(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"--chmod {PATHSPEC_FROM_FILE}")
    if options.has(
        f"-n --dry-run -p --patch -i --interactive -e -N --intent-to-add {PATHSPEC_FROM_FILE}"
    ):
        return None
    paths, only_tracked = options.all_operands, options.has("-u --update --renormalize")
    kinds = WorkKind.UNSTAGED if only_tracked else WorkKind.UNSTAGED | WorkKind.UNTRACKED
    if paths and not _names_everything(checkout, paths):
        checkout.note(IndexChange.STAGED_BY_NAME, paths)
        return Effect(EffectKind.STAGE, list_named_files=_lister(checkout, kinds, paths))
    if not (paths or only_tracked or options.has("-A --all")):
        return None
    files = await checkout.dirty_paths(kinds, paths)
    if not only_tracked:
        checkout.note(IndexChange.STAGED_WHOLESALE, paths)
    return Effect(EffectKind.STAGE, files)


async def commit(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    value_options = (
        "-m --message -F --file -C -c -t --author --date --fixup --squash --trailer --cleanup"
    )
    # `-u` and `-S` take a value only if it is joined to them, so drop those words before parsing.
    words = [word for word in arguments if not re.fullmatch(r"-[uS]\w+", word)]
    options = ParsedArguments(words, f"{value_options} {PATHSPEC_FROM_FILE}")
    if options.has("--dry-run --short --porcelain"):
        return None
    paths, messages = given_paths(options, options.all_operands), options.values("-m --message")
    effect = Effect(EffectKind.COMMIT, moves_head=options.has("--amend"))
    effect.commit_message = messages[0] if len(messages) == 1 else ""
    if options.has("-a --all") or _names_everything(checkout, paths):
        effect.files = await checkout.dirty_paths(WorkKind.TRACKED, paths)
    elif options.has("-i --include") or not (paths or options.has("-o --only")):
        staged = await checkout.dirty_paths(WorkKind.STAGED, only_as_now=True)
        # The commit that concludes a merge has to take all that is staged.
        if staged and await checkout.paused_operation() in (None, "bisect"):
            effect.named_files = await checkout.changed_earlier(IndexChange.STAGED_BY_NAME)
            unstaged = await checkout.changed_earlier(IndexChange.UNSTAGED)
            effect.files = sorted(set(staged).difference(effect.named_files, unstaged))
    effect.list_named_files = _lister(checkout, WorkKind.TRACKED, paths)
    return effect


async def stash(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    has_action = bool(arguments) and not arguments[0].startswith("-")
    action = arguments[0] if has_action else "push"
    options = ParsedArguments(
        arguments[1:] if has_action else arguments, f"-m --message {PATHSPEC_FROM_FILE}"
    )
    if action in ("push", "save"):
        kinds = WorkKind.STAGED if options.has("-S --staged") else WorkKind.TRACKED
        if options.has("-u --include-untracked -a --all"):
            kinds |= WorkKind.UNTRACKED
        paths = given_paths(options, options.all_operands if action == "push" else ())
        # A path that ends in a slash is another checkout, which git leaves alone.
        files = [path for path in await checkout.dirty_paths(kinds, paths) if path[-1] != "/"]
        pushes = bool(files) or await checkout.is_written_earlier(
            only_tracked=WorkKind.UNTRACKED not in kinds
        )
        return Effect(EffectKind.STASH, files, pushes_stash=pushes, discarded_pathspecs=paths)
    if action == "store":
        return Effect(pushes_stash=True)
    # An entry that only running the command would reveal may be any.
    if action == "clear" or (action == "drop" and UNKNOWN in "".join(options.operands)):
        return Effect(dropped_stash_positions=WHOLE_STASH)
    if action not in ("pop", "drop", "branch"):
        return None
    named = options.operands[1:] if action == "branch" else options.operands
    match = _STASH_ENTRY.fullmatch(named[0] if named else "0")
    return Effect(
        moves_head=action == "branch",
        dropped_stash_positions=[int(match[1] or match[2] or 0)] if match else [],
        applies_stash=action != "drop",
    )


async def reflog(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect on the stash, whose entries are the reflog of one ref."""
    options = ParsedArguments(arguments)
    action, *names = options.operands or [""]
    if action not in ("expire", "delete", "drop") or options.has("-n --dry-run"):
        return None
    entries = [match for name in names if (match := _STASH_ENTRY.fullmatch(name))]
    if action == "delete":
        return Effect(dropped_stash_positions=[int(each[1]) for each in entries if each[1]])
    # Unless it is given a time, git never expires the stash's entries.
    removes = action == "drop" or options.has("--expire --expire-unreachable")
    is_reached = entries or options.has("--all")
    return Effect(dropped_stash_positions=WHOLE_STASH) if removes and is_reached else None


async def restore(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"-s --source {PATHSPEC_FROM_FILE}")
    if not (paths := given_paths(options, options.all_operands)) and not options.has("-p --patch"):
        return None
    kinds = WorkKind.UNSTAGED
    if options.has("-S --staged"):
        kinds = WorkKind.TRACKED if options.has("-W --worktree") else WorkKind.ONLY_IN_INDEX
    if kinds != WorkKind.ONLY_IN_INDEX and (sources := options.values("-s --source")):
        return await overwriting(checkout, sources[-1], paths)
    return await discarding(checkout, kinds, paths)


async def clean(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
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
    return Effect(
        EffectKind.DELETE,
        list(filter(_LOCAL_SETTINGS.fullmatch, deleted)) if options.has("-x -X") else [],
        path_changes=[
            PathChange(EffectKind.DELETE, f"{repo.here.root}/{path.rstrip('/')}", path[-1] == "/")
            for path in deleted
        ],
    )


async def rm(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, PATHSPEC_FROM_FILE)
    if not (paths := given_paths(options, options.all_operands)) or options.has("-n --dry-run"):
        return None
    checkout.note(IndexChange.STAGED_BY_NAME, paths)
    # Unless it is forced, git refuses to remove a file that has uncommitted work.
    if not options.has("-f --force"):
        return None
    if options.has("--cached"):
        files = await checkout.dirty_paths(WorkKind.ONLY_IN_INDEX, paths)
        return Effect(EffectKind.DISCARD_STAGED, files)
    submodules = await checkout.submodules(paths)
    return Effect(
        EffectKind.DELETE,
        await checkout.dirty_paths(WorkKind.TRACKED, paths),
        discarded_pathspecs=paths,
        path_changes=[PathChange(EffectKind.DELETE, root, True) for root in submodules],
    )


async def read_tree(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments)
    if options.has("-n --dry-run -m --prefix --index-output"):
        return None
    discards_files = options.has("--reset") and options.has("-u")
    return await discarding(
        checkout, WorkKind.TRACKED if discards_files else WorkKind.ONLY_IN_INDEX
    )


async def checkout_index(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "--prefix")
    if not options.has("-f --force") or options.has("--prefix --temp"):
        return None
    return await discarding(checkout, WorkKind.UNSTAGED, options.all_operands)
