"""What each git subcommand would do to what a checkout shares. None means nothing of note."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from worktreed.base.paths import is_real_folder, is_within
from worktreed.hooks.guard.git_arguments import Options
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout, Work

Verb = Literal["discard", "sweep up", "stash away", "delete"]

_EVERYTHING = re.compile(r"(:/|:\(top\))?(\.{1,2}/)*(\.{1,2}|\*{1,2})?|:[!^].*|:\(exclude\).*")
_STASH_ENTRY = re.compile(r"(?:refs/)?stash(?:@\{([0-9]{1,6})\})?|([0-9]{1,6})")
_FROM_FILE = "--pathspec-from-file"


@dataclass(slots=True)
class Effect:
    verb: Verb = "discard"
    # As things stand, so it may well be none.
    files: list[str] = field(default_factory=list)
    moves_head: bool = False
    # Other checkouts that it would delete, by path.
    removes: list[str] = field(default_factory=list)
    # The positions in the stash that it would drop.
    drops: Sequence[int] = ()


def _paths(options: Options, given: Sequence[str]) -> Sequence[str]:
    return [UNKNOWN] if options.has(_FROM_FILE) else given


def _names_everything(place: TargetCheckout, paths: Sequence[str]) -> bool:
    """As `.` does. A file or a folder given by name is taken to be the caller's own."""
    return any(
        _EVERYTHING.fullmatch(path)
        or (
            UNKNOWN not in path
            and is_within(place.cwd, os.path.realpath(os.path.join(place.cwd, path)))
        )
        for path in paths
    )


async def _add(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, f"--chmod {_FROM_FILE}")
    if options.has(f"-n --dry-run -p --patch -i --interactive -e -N --intent-to-add {_FROM_FILE}"):
        return None
    paths, only_tracked = options.all_operands, options.has("-u --update --renormalize")
    if not (_names_everything(place, paths) if paths else only_tracked or options.has("-A --all")):
        return None
    kinds = Work.UNSTAGED if only_tracked else Work.UNSTAGED | Work.UNTRACKED
    return Effect("sweep up", await place.dirty(kinds, paths))


async def _commit(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    valued = "-m --message -F --file -C -c -t --author --date --fixup --squash --trailer --cleanup"
    # These two take a value only if it is joined to them.
    options = Options([w for w in arguments if not re.fullmatch(r"-[uS]\w+", w)], valued)
    sweeps = options.has("-a --all") or _names_everything(place, options.all_operands)
    if options.has("--dry-run --short --porcelain") or not (sweeps or options.has("--amend")):
        return None
    files = await place.dirty(Work.UNSTAGED, options.all_operands) if sweeps else []
    return Effect("sweep up", files, moves_head=options.has("--amend"))


async def _stash(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    is_named = bool(arguments) and not arguments[0].startswith("-")
    action = arguments[0] if is_named else "push"
    options = Options(arguments[is_named:], f"-m --message {_FROM_FILE}")
    if action in ("push", "save"):
        kinds = Work.STAGED if options.has("-S --staged") else Work.TRACKED
        kinds |= Work.UNTRACKED if options.has("-u --include-untracked -a --all") else Work(0)
        paths = _paths(options, options.all_operands if action == "push" else ())
        return Effect("stash away", await place.dirty(kinds, paths))
    if action == "clear":
        return Effect(drops=range(1 << 30))
    if action not in ("pop", "drop", "branch"):
        return None
    named = options.operands[action == "branch" :]
    match = _STASH_ENTRY.fullmatch(named[0] if named else "0")
    drops = [int(match[1] or match[2] or 0)] if match else []
    return Effect(moves_head=action == "branch", drops=drops)


async def _split_commit(
    place: TargetCheckout, options: Options
) -> tuple[str | None, Sequence[str]]:
    """The commit, if the first operand is one, and the paths."""
    first, rest = options.operands[:1], options.operands[1:]
    if not first:
        return None, _paths(options, options.paths or ())
    if (
        options.paths is None
        and not await place.commit_of(first[0])
        and await place.is_path(first[0])
    ):
        return None, options.operands
    return first[0], _paths(options, [*rest, *(options.paths or ())])


async def _reset(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, _FROM_FILE)
    commit, paths = await _split_commit(place, options)
    moves = not paths and commit is not None and not await place.is_at(commit)
    if options.has("--soft --keep"):
        return Effect(moves_head=moves)
    kinds = Work.STAGED if options.has("--merge") else Work.ONLY_IN_INDEX
    files = await place.dirty(Work.TRACKED if options.has("--hard") else kinds, paths)
    return Effect(files=files, moves_head=moves and not options.has("-p --patch"))


async def _change_branch(
    place: TargetCheckout, target: str | None, *, anew: bool, force: bool
) -> Effect:
    stays = not anew and target in (None, "HEAD", "@", (await place.status()).branch)
    return Effect(files=await place.dirty(Work.TRACKED) if force else [], moves_head=not stays)


async def _checkout(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, f"-b -B --orphan {_FROM_FILE}")
    anew, force = options.has("-b -B --orphan --detach -d"), options.has("-f --force")
    commit, paths = (None, ()) if anew else await _split_commit(place, options)
    if paths and commit:
        return Effect(files=await place.overwritten_from(commit, paths))
    if paths or options.has("-p --patch"):
        return Effect(files=await place.dirty(Work.UNSTAGED, paths))
    return await _change_branch(place, commit, anew=anew, force=force)


async def _switch(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, "-c --create -C --force-create --orphan")
    given = {name for name, _ in options.given}
    anew = bool(given & {"-c", "--create", "-C", "--force-create", "--orphan", "-d", "--detach"})
    force = bool(given & {"-f", "--force", "--discard-changes"})
    return await _change_branch(
        place, next(iter(options.all_operands), None), anew=anew, force=force
    )


async def _restore(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, f"-s --source {_FROM_FILE}")
    if not (paths := _paths(options, options.all_operands)) and not options.has("-p --patch"):
        return None
    kinds = Work.UNSTAGED
    if options.has("-S --staged"):
        kinds = Work.TRACKED if options.has("-W --worktree") else Work.ONLY_IN_INDEX
    if kinds != Work.ONLY_IN_INDEX and (sources := options.values("-s --source")):
        return Effect(files=await place.overwritten_from(sources[-1], paths))
    return Effect(files=await place.dirty(kinds, paths))


async def _clean(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, "-e --exclude")
    if options.has("-n --dry-run"):
        return None
    repo = await place.repo()
    force, config = len(options.values("-f --force")), await repo.config()
    needs_force = config.get("clean.requireForce") is None or config.is_true("clean.requireForce")
    if needs_force and not force and not options.has("-i"):
        return None
    flags = [flag for flag in ("-d", "-x", "-X") if options.has(flag)] + ["-f"] * force
    flags += [f"--exclude={each}" for each in options.values("-e --exclude") if UNKNOWN not in each]
    doomed = await place.cleaned(flags, options.all_operands)
    paths = [f"{repo.here.root}/{path}".rstrip("/") for path in doomed]
    nested = [w.path for w in await repo.worktrees() if any(is_within(w.path, p) for p in paths)]
    files = [name for name, path in zip(doomed, paths, strict=True) if not _is_empty_folder(path)]
    return Effect("delete", files, removes=nested if force > 1 else [])


def _is_empty_folder(path: str) -> bool:
    return is_real_folder(path) and not any(files for _, _, files in os.walk(path))


async def _integrate(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """`pull`, `merge` and `rebase`."""
    options = Options(arguments, "-m --message -F -s -X -x --exec --onto")
    if options.has("--abort --skip"):
        return await _give_up(place, arguments)
    # To finish what is under way is no new move, and to refuse it would strand everyone.
    if options.has("--continue --quit --edit-todo --show-current-patch --dry-run"):
        return None
    return Effect(moves_head=True)


async def _give_up(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """`cherry-pick`, `revert` and `am` only add commits, unless they are abandoned."""
    if not Options(arguments, "-m").has("--abort --skip") or not await place.has_paused_operation():
        return None
    return Effect(files=await place.dirty(Work.TRACKED), moves_head=True)


async def _worktree(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments)
    if options.operands[:1] != ["remove"] or not options.has("-f --force"):
        return None
    names = [name.rstrip("/") for name in options.all_operands[1:] if UNKNOWN not in name]
    paths = [os.path.realpath(os.path.join(place.cwd, name)) for name in names]
    linked = [worktree.path for worktree in (await (await place.repo()).worktrees())[1:]]
    # git also takes the last parts of a path, if they are unique.
    by_ending = [path for path in linked if any(path.endswith(f"/{name}") for name in names)]
    named = by_ending if len(by_ending) == 1 else [path for path in linked if path in paths]
    return Effect(removes=[path for path in linked if any(is_within(path, top) for top in named)])


async def _rm(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, _FROM_FILE)
    paths = _paths(options, options.all_operands)
    if not (paths and options.has("-f --force")) or options.has("-n --dry-run"):
        return None
    kinds = Work.ONLY_IN_INDEX if options.has("--cached") else Work.TRACKED
    return Effect(files=await place.dirty(kinds, paths))


async def _bisect(_place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    only_reads = not arguments or arguments[0] in ("log", "terms", "view", "visualize", "help")
    return None if only_reads or "--no-checkout" in arguments else Effect(moves_head=True)


async def _set_ref(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """`update-ref` and `symbolic-ref`."""
    operands = Options(arguments, "-m").operands
    if len(operands) < 2 or operands[0] not in (
        "HEAD",
        f"refs/heads/{(await place.status()).branch}",
    ):
        return None
    return Effect(moves_head=True)


async def _read_tree(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments)
    discards = options.has("--reset") and options.has("-u") and not options.has("-n --dry-run")
    return Effect(files=await place.dirty(Work.TRACKED)) if discards else None


async def _checkout_index(place: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = Options(arguments, "--prefix")
    if not options.has("-f --force") or options.has("--prefix --temp"):
        return None
    return Effect(files=await place.dirty(Work.UNSTAGED, options.all_operands))


EFFECTS: dict[str, Callable[[TargetCheckout, Sequence[str]], Awaitable[Effect | None]]] = {
    **dict.fromkeys(("add", "stage"), _add),
    **dict.fromkeys(("pull", "merge", "rebase"), _integrate),
    **dict.fromkeys(("cherry-pick", "revert", "am"), _give_up),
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
