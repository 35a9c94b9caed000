"""This module holds the rules for the git subcommands that act on other checkouts.

`git_rules.py` says what a rule is, and how to add one.
"""

import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from worktreed.base.disk_spelling import real_path
from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.effects import Effect, EffectKind, PathChange
from worktreed.hooks.guard.shell.words import UNKNOWN
from worktreed.hooks.guard.target_checkout import TargetCheckout

# A forced update, or a discard that recurses, has the effect of this command in each submodule.
HARD_RESET = "git reset --hard --recurse-submodules"


async def worktree(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    options = ParsedArguments(arguments, "-b -B --reason")
    action, *names = options.all_operands or [""]
    if action == "add":
        checkout.earlier.adds_unknown_worktree |= UNKNOWN in "".join(names[:1])
        return Effect(branches=branches) if (branches := options.values("-B")) else None
    if action not in ("remove", "move"):
        return None
    kind = EffectKind.DELETE if action == "remove" else EffectKind.MOVE
    spares_work = action == "move" or not options.has("-f --force")
    return Effect(
        path_changes=[
            PathChange(kind, root, is_recursive=True, spares_work=spares_work)
            for name in (names if action == "remove" else names[:1])
            for root in await _worktrees_named(checkout, name.rstrip("/"))
        ]
    )


async def _worktrees_named(checkout: TargetCheckout, name: str) -> list[str]:
    """Return the roots of the linked worktrees that the name may stand for."""
    linked = [each.path for each in (await (await checkout.repo()).worktrees())[1:]]
    if UNKNOWN in name:
        # A command that has just added a worktree at an unknown path is removing that one.
        if checkout.earlier.adds_unknown_worktree:
            return []
        ending = name.replace(UNKNOWN, "*").rpartition("./")[2]
        return [path for path in linked if fnmatchcase(path, f"*{ending}")]
    # git also accepts the last components of a worktree's path, if they match only one worktree.
    by_ending = [path for path in linked if path.endswith(f"/{name}")]
    named = real_path(os.path.join(checkout.cwd, name))
    return by_ending if len(by_ending) == 1 else [path for path in linked if path == named]


async def submodule(checkout: TargetCheckout, arguments: Sequence[str]) -> Effect | None:
    words = [word for word in arguments if word not in ("-q", "--quiet")]
    action, *rest = words or [""]
    if action == "foreach":
        command = rest[1:] if rest[:1] == ["--recursive"] else rest
        # git gives a single word to the shell, and runs several words as they are.
        script = command[0] if len(command) == 1 else shlex.join(command)
        return Effect(submodule_scripts=dict.fromkeys(await checkout.submodules(), script))
    if action not in ("update", "deinit"):
        return None
    options = ParsedArguments(rest, "--depth -j --jobs --reference --filter")
    roots, is_forced = await checkout.submodules(options.all_operands), options.has("-f --force")
    if action == "deinit":
        changes = (PathChange(EffectKind.DELETE, r, True, spares_work=not is_forced) for r in roots)
        return Effect(path_changes=list(changes))
    if is_forced:
        return Effect(submodule_scripts=dict.fromkeys(roots, HARD_RESET))
    repo, entries = await checkout.repo(), (await checkout.status()).entries
    moved = {f"{repo.here.root}/{entry.path}" for entry in entries if entry.submodule_has_moved}
    moving = [root for root in roots if root in moved or options.has("--remote")]
    return Effect(submodule_scripts=dict.fromkeys(moving, "git switch --detach"))
