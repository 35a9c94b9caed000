"""This module words the guard's objections: what a command would harm, and one safe command.

Every objection ends with `SAFE_COMMAND_PREFIX` and that command in backticks. The guard lets the
command pass, and it harms nobody.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from worktreed.base.text import abbreviated_list, printable, shell_word
from worktreed.hooks.guard.coworkers import Coworkers
from worktreed.hooks.guard.effects import EffectKind, Hazard

SAFE_COMMAND_PREFIX = "Safe to run instead: "
ONLY_A_PERSON_APPROVES = (
    "`worktreectl trust` would approve a repository's commands, which only a person may do. Ask "
    f"the user to run it in their own terminal. {SAFE_COMMAND_PREFIX}`worktreectl trust --list`"
)
ONLY_A_PERSON_SKIPS_THE_CHECK = (
    "this would skip or replace the check that `worktreectl land` runs, which only a person may "
    "do. If the check fails, fix the cause. If the check itself is wrong, tell the user. "
    f"{SAFE_COMMAND_PREFIX}`worktreectl land`"
)
ONLY_A_PERSON_SETS_THE_CHECK = (
    "this would change `worktreed.check`, the check that `worktreectl land` runs, which only a "
    "person may do. Ask the user to run it in their own terminal. "
    f"{SAFE_COMMAND_PREFIX}`git config --get worktreed.check`"
)
_MAX_FILES_IN_COMMAND = 30
_MAX_MESSAGE_CHARS = 200


class Victim(Enum):
    """Whose work a command would harm."""

    COWORKER = auto()
    PERSON = auto()
    PARENT = auto()


@dataclass(frozen=True, slots=True)
class Harm:
    """A hazard that the guard objects to. Paths start at the root of the hazard's checkout."""

    hazard: Hazard
    victim: Victim
    coworkers: Coworkers
    # Of the files that the command would affect, the first are not the asker's and the second are.
    files: Sequence[str] = ()
    own_files: Sequence[str] = ()
    # This names the stash entry that the command would take, if that is the harm.
    stash_entry: str = ""


async def explain(harm: Harm, cwd: str | None) -> str:
    """Word the objection. `cwd` is the asker's directory, or None if it is in another checkout."""
    advice, command = await _advice(harm, cwd)
    return (
        f"`{harm.hazard.command}` would {await _consequence(harm)}, {_who_is_there(harm)}. "
        f"{advice} {SAFE_COMMAND_PREFIX}`{command}`"
    )


async def _consequence(harm: Harm) -> str:
    repo, effect, files = harm.hazard.repo, harm.hazard.effect, abbreviated_list(list(harm.files))
    root = repo.here.root
    if harm.stash_entry:
        branch = (await repo.status(repo.here)).branch
        origin = f"on {branch}, the branch of {root}" if branch else f"in {root}"
        return f"take {harm.stash_entry}, which seems to have been made {origin}"
    if effect.removes_checkout:
        work = f", with uncommitted work ({files})" if files else ""
        return f"{effect.kind.value} the worktree {root} or its git directory{work}"
    if files:
        return f"{effect.kind.value} uncommitted work ({files}) in {root}"
    if effect.is_from_copy:
        return f"change the index or HEAD that this copy shares with {root}"
    if effect.branches and not effect.files:
        return f"change a branch ({effect.branches[0]}) and move HEAD in {root}"
    return f"move HEAD in {root}"


def _who_is_there(harm: Harm) -> str:
    if harm.victim is Victim.PERSON:
        return "which is not a checkout of yours, so that work is a person's"
    if harm.victim is Victim.PARENT:
        return "which you share with your parent, and that work is not yours"
    return f"where {harm.coworkers.names_with_verb()} also working"


async def _advice(harm: Harm, cwd: str | None) -> tuple[str, str]:
    """Return a sentence of advice, and the safe command."""
    effect, root = harm.hazard.effect, harm.hazard.repo.here.require_root()
    git = "git" if cwd else f"git -C {shell_word(root)}"
    if harm.stash_entry:
        return "All worktrees share one stash. Find your own entry by name.", f"{git} stash list"
    if harm.victim is Victim.PERSON:
        return "Leave it, or ask the user.", f"{git} status --short"
    if effect.removes_checkout or effect.is_from_copy:
        listing = "worktreectl list" if cwd else f"worktreectl -C {shell_word(root)} list"
        return "Leave that worktree as it is until they are done.", listing
    if not effect.moves_head and (narrowed := await _on_own_files(harm, git, cwd)):
        return "Name only your own files.", narrowed
    if effect.kind is EffectKind.STAGE:
        return "Stage only your own files, by name.", f"{git} status --short"
    if effect.kind is EffectKind.COMMIT and not effect.moves_head:
        advice = "Commit only your own files, by naming them after two dashes in git commit."
        return advice, f"{git} status --short"
    if not cwd:
        return "Leave that checkout to them.", f"{git} status --short"
    if effect.kind in (EffectKind.DELETE, EffectKind.OVERWRITE, EffectKind.MOVE):
        return (
            "See what is there, and edit the files that you need to change.",
            f"{git} status --short",
        )
    return (
        "To take back your own edits, edit those files. For anything more, use your own worktree.",
        f"worktreectl create {harm.coworkers.unused_worktree_name} --base HEAD",
    )


async def _on_own_files(harm: Harm, git: str, cwd: str | None) -> str | None:
    """Return a command that does the same to the asker's own files alone, if there is one."""
    repo, effect = harm.hazard.repo, harm.hazard.effect
    root, status = repo.here.require_root(), await repo.status(repo.here)

    def words(paths: Sequence[str], start: str | None = cwd or root) -> str:
        full = [f"{root}/{path}" for path in paths]
        return " ".join(shell_word(os.path.relpath(p, start) if start else p) for p in full)

    own = sorted({*harm.own_files, *effect.named_files} - harm.coworkers.edited_only_by_others)
    if effect.kind is EffectKind.DISCARD:
        edited = {e.path for e in status.entries if e.unstaged_change and not e.is_conflicted}
        own = [path for path in own if path in edited]
    # To git, such a character is a wildcard or starts a magic pathspec, and may match other files.
    is_plain = not any(character in path for path in own for character in "`*?:")
    if not (own and is_plain and len(own) <= _MAX_FILES_IN_COMMAND):
        return None
    present = [path for path in own if os.path.lexists(f"{root}/{path}")]
    match effect.kind:
        case EffectKind.DISCARD:
            return f"{git} restore -- {words(own)}"
        case EffectKind.DELETE if present:
            return f"rm -- {words(present, cwd)}"
        case EffectKind.CARRY:
            only = " ".join(f"--only={words([path])}" for path in own)
            where = "" if cwd else f" -C {shell_word(root)}"
            return f"worktreectl create{where} {harm.coworkers.unused_worktree_name} --carry {only}"
        case EffectKind.STAGE:
            return f"{git} add -- {words(own)}"
        case EffectKind.COMMIT:
            tracked = {entry.path for entry in status.entries if entry.is_tracked}
            new = [path for path in present if path not in tracked]
            commit = (
                f"{git} commit -m {shell_word(_quotable(effect.commit_message))} -- {words(own)}"
            )
            return f"{git} add -- {words(new)} && {commit}" if new else commit
    return None


def _quotable(message: str) -> str:
    """Return the commit message if it fits into a one-line command, and else a placeholder."""
    fits = 0 < len(message) <= _MAX_MESSAGE_CHARS and printable(message) == message
    return message if fits and "`" not in message else "YOUR MESSAGE"
