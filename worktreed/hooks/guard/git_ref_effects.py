"""This module holds the rules for the git subcommands that move HEAD or a branch.

`git_rules.py` says what a rule is, and how to add one. A rule names the branches that a command
would move, and the judge finds the worktrees that have them checked out.
"""

import os
from collections.abc import Iterable, Sequence

from worktreed.base.disk_spelling import real_path
from worktreed.git.refs import LOCAL
from worktreed.git.stash import STASH
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.effects import Effect
from worktreed.hooks.guard.git_file_effects import (
    PATHSPEC_FROM_FILE,
    WHOLE_STASH,
    discarding,
    given_paths,
    overwriting,
)
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout, WorkKind


async def _split_commit(
    checkout: TargetCheckout, options: ParsedArguments
) -> tuple[str | None, Sequence[str]]:
    """Split the operands into a commit, or None if the first operand is not one, and paths."""
    first, rest = options.operands[:1], options.operands[1:]
    if not first:
        return None, given_paths(options, options.paths or ())
    if (
        options.paths is None
        and not await checkout.commit_of(first[0])
        and await checkout.is_path(first[0])
    ):
        return None, options.operands
    return first[0], given_paths(options, [*rest, *(options.paths or ())])


async def reset(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, PATHSPEC_FROM_FILE)
    commit, paths = await _split_commit(checkout, options)
    moves = not paths and commit is not None and not await checkout.is_at(commit)
    if options.has("--soft --keep"):
        return Effect(moves_head=moves)
    if options.has("--hard") and moves and commit:
        effect = await overwriting(checkout, commit, paths)
    elif options.has("--hard"):
        effect = await discarding(checkout, WorkKind.TRACKED, paths)
    else:
        kinds = WorkKind.STAGED if options.has("--merge") else WorkKind.ONLY_IN_INDEX
        effect = await discarding(checkout, kinds, paths)
    effect.moves_head = moves and not options.has("-p --patch")
    return effect


async def _change_branch(
    checkout: TargetCheckout, options: ParsedArguments, reset_branches: list[str], *, is_new: bool
) -> Effect:
    """Return the effect of switching to the first operand, or to a new HEAD that starts there."""
    target, current = next(iter(options.operands), None), (await checkout.status()).branch
    if reset_branches:
        stays = reset_branches[-1] == current and await checkout.is_at(target or "HEAD")
    else:
        stays = not is_new and target in (None, "HEAD", "@", current)
    is_forced = options.has("-f --force --discard-changes")
    effect = await overwriting(checkout, target or "HEAD", ()) if is_forced else Effect()
    effect.moves_head, effect.branches = not stays, [] if stays else reset_branches
    return effect


async def checkout(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, f"-b -B --orphan {PATHSPEC_FROM_FILE}")
    is_new = options.has("-b -B --orphan --detach -d")
    commit, paths = (None, ()) if is_new else await _split_commit(checkout, options)
    if paths and commit:
        return await overwriting(checkout, commit, paths)
    if paths or options.has("-p --patch"):
        return await discarding(checkout, WorkKind.UNSTAGED, paths)
    return await _change_branch(checkout, options, options.values("-B"), is_new=is_new)


async def switch(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-c --create -C --force-create --orphan")
    options.operands = options.all_operands
    is_new = options.has("-c --create --orphan -d --detach")
    return await _change_branch(
        checkout, options, options.values("-C --force-create"), is_new=is_new
    )


async def _integrate(checkout: TargetCheckout, options: ParsedArguments) -> Effect | None:
    if options.has("--abort --skip"):
        return await _abandon(checkout)
    # Finishing an operation that is under way is not a new move of HEAD, and denying it would leave
    # everyone stuck in the middle of that operation.
    if options.has("--continue --quit --edit-todo --show-current-patch --dry-run"):
        return None
    return Effect(moves_head=True)


async def merge(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    return await _integrate(checkout, ParsedArguments(arguments, "-m --message -F -s -X"))


async def pull(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-s -X --depth")
    if effect := await _integrate(checkout, options):
        effect.branches = _destination_branches(options.operands[1:])
    return effect


async def rebase(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-s -X -x --exec --onto")
    if effect := await _integrate(checkout, options):
        effect.branches = options.operands[0 if options.has("--root") else 1 :]
    return effect


async def abort_or_skip(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `cherry-pick`, `revert` or `am`, which otherwise only add commits."""
    is_abandoned = ParsedArguments(arguments, "-m").has("--abort --skip")
    return await _abandon(checkout) if is_abandoned else None


async def _abandon(checkout: TargetCheckout) -> Effect | None:
    if not await checkout.paused_operation():
        return None
    effect = await discarding(checkout, WorkKind.TRACKED)
    effect.moves_head = True
    return effect


async def bisect(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    only_reads = not arguments or arguments[0] in ("log", "terms", "view", "visualize", "help")
    return None if only_reads or "--no-checkout" in arguments else Effect(moves_head=True)


def _setting(refs: Sequence[str]) -> Effect:
    branches = [ref.removeprefix(LOCAL) for ref in refs if ref.startswith(LOCAL)]
    return Effect(moves_head="HEAD" in refs, branches=branches)


async def update_ref(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `update-ref` or `symbolic-ref`."""
    options = ParsedArguments(arguments, "-m")
    changes = len(options.operands) > 1 or options.has("-d --delete")
    if options.operands[:1] == [STASH] and options.has("-d --delete"):
        return Effect(dropped_stash_positions=WHOLE_STASH)
    return _setting(options.operands[:1]) if changes else None


async def refs(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    action, *names = ParsedArguments(arguments, "--message").operands or [""]
    return _setting(names[:1]) if action in ("update", "delete", "rename") else None


async def branch(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-u --set-upstream-to")
    names = options.all_operands
    if not names or options.has("-r --remotes -l --list"):
        return None
    if options.has("-m -M --move"):
        renamed = names if len(names) > 1 else [(await checkout.status()).branch or "", *names]
        return Effect(branches=renamed) if len(set(renamed)) > 1 else None
    if options.has("-d -D --delete"):
        return Effect(branches=names)
    if options.has("-C") or options.has("-f --force"):
        return Effect(branches=names[-1:] if options.has("-c -C --copy") else names[:1])
    return None


def _destination_branches(refspecs: Iterable[str]) -> list[str]:
    names = (refspec.partition(":")[2] for refspec in refspecs)
    return [name.removeprefix(LOCAL) for name in names if name]


async def fetch(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "--depth -j --jobs -o --filter")
    branches = _destination_branches(options.all_operands[1:])
    return Effect(branches=branches) if branches and not options.has("--dry-run") else None


async def push(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of a push whose remote is a path to this very repository."""
    options = ParsedArguments(arguments, "-o --push-option")
    remote, *refspecs = options.all_operands or [""]
    if not remote.startswith((".", "/")) or UNKNOWN in remote or options.has("-n --dry-run"):
        return None
    repo, path = await checkout.repo(), real_path(os.path.join(checkout.cwd, remote))
    if path not in (repo.here.common_dir, *(each.path for each in await repo.worktrees())):
        return None
    return Effect(
        branches=refspecs if options.has("-d --delete") else _destination_branches(refspecs)
    )


async def history(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `history`, which rewrites every branch that has the commit."""
    options = ParsedArguments(arguments, "--update-refs --empty")
    if len(options.operands) < 2 or options.has("-n --dry-run"):
        return None
    # `squash` takes a range, and every branch that has its end is rewritten.
    commit = await checkout.commit_of(options.operands[1].rpartition("..")[2] or "HEAD")
    if commit is None or options.values("--update-refs") == ["head"]:
        return Effect(moves_head=True)
    branches, current = await checkout.branches_with(commit), (await checkout.status()).branch
    return Effect(moves_head=current is None, branches=branches)


async def replay(_checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "--onto --advance --revert --ref-action")
    if options.values("--ref-action") == ["print"]:
        return None
    tips = [each.rpartition("..")[2] for each in options.operands]
    return Effect(branches=options.values("--advance --revert") or tips)


async def rewrite_all(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    """Return the effect of `filter-repo`, which ends with a hard reset, or of `filter-branch`."""
    if not {"--dry-run", "--analyze"}.isdisjoint(arguments):
        return None
    effect = await discarding(checkout, WorkKind.TRACKED)
    worktrees = await (await checkout.repo()).worktrees()
    effect.moves_head, effect.branches = True, [each.branch for each in worktrees if each.branch]
    return effect
