"""Writes the recommendations that `list` prints, such as to remove a merged worktree."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from worktreed.base.text import abbreviated_list, plural, shell_word
from worktreed.forge.replies import RequestState
from worktreed.status.attention import Attention
from worktreed.status.listing import RepoListing
from worktreed.status.row import ListedWorktree
from worktreed.worktrees.staleness import DAY_S, WorktreeStage


def recommend(listing: RepoListing, shown: list[ListedWorktree], *, name_repo: bool) -> list[str]:
    """Return the recommendations for the rows in `shown`, and for the repository as a whole.

    With `name_repo`, each suggested command names the repository, so it also works from outside.
    """
    repo = listing.entries[0].repo if listing.entries else ""
    repo_option = f" -C {shell_word(repo)}" if name_repo else ""
    name_counts = Counter(name for e in listing.entries for name in {e.id, e.branch})
    advice: list[str] = []
    for entry in shown:
        name = entry.id if name_counts[entry.id] == 1 and entry.id[0] != "-" else entry.path
        remove_command = f"worktreectl{repo_option} remove {shell_word(name)}"
        advice += _for_entry(
            entry, entry.path if name_repo else name, remove_command, f"git{repo_option}"
        )
    advice += _for_ports(listing.entries, {entry.path for entry in shown})
    advice += _for_conflicts(listing, {name for e in shown for name in (e.id, e.path)}, repo_option)
    advice += [
        f"{path} is not a worktree of this repository. If a failed removal left it, "
        "look inside and then delete it."
        for path in listing.leftovers
    ]
    return advice + listing.problems


def _for_entry(
    entry: ListedWorktree, name: str, remove_command: str, git_command: str
) -> Iterator[str]:
    def advise(verb: str, command: str) -> str:
        if entry.locked and not entry.lock_lapsed:
            return "It is locked, so it stays."
        return f"Consider {verb} it: {command}"

    if entry.moved_to:
        yield (
            f"Worktree {name} has been moved. Reconnect it: "
            f"{git_command} worktree repair {shell_word(entry.moved_to)}"
        )
    elif entry.missing:
        yield (
            f"Worktree {name} is missing. "
            f"If it was moved, run `{git_command} worktree repair NEW_PATH`. "
            f"If it is gone for good, prune this one entry: {remove_command}"
        )
    elif entry.problem:
        yield f"Worktree {name} cannot be read: {entry.problem}"
    elif entry.status is WorktreeStage.MERGED:
        # git alone may not see this merge, and would then refuse to delete the branch.
        by_request = entry.pull_request and entry.pull_request.state is RequestState.MERGED
        yield (
            f"Worktree {name} is merged into {entry.merged_into}. "
            + advise("removing", f"{remove_command} --delete-branch{' --pr' if by_request else ''}")
        )
    elif entry.status is WorktreeStage.ORPHAN:
        yield f"Worktree {name} is on {entry.branch}, a branch that does not exist."
    elif entry.stale and Attention.STALE in entry.attention:
        days = plural((entry.age_seconds or 0) // DAY_S, "day")
        yield (
            f"Worktree {name} is stale, with no commit for {days}. "
            + advise("closing", remove_command)
        )
    if entry.operation:
        yield f"Worktree {name} has a paused {entry.operation}. Finish or abort it."
    # An orphan is excluded, because git reports every file as new once the branch is gone.
    if entry.dirty_count and entry.status is not WorktreeStage.ORPHAN:
        yield f"Worktree {name} has uncommitted changes. Consider committing them."
    if entry.behind:
        yield f"Worktree {name} is behind its remote by {entry.behind}. Consider pulling."
    if entry.upstream_gone and entry.status is not WorktreeStage.MERGED:
        yield (
            f"Worktree {name} tracks {entry.upstream}, which is gone. "
            "This may be the only copy of its commits."
        )


def _for_conflicts(listing: RepoListing, shown: set[str], repo_option: str) -> Iterator[str]:
    files = defaultdict(list)
    for overlap in listing.conflicts:
        for pair in overlap.conflicts:
            files[pair].append(overlap.file)
    for (one, other), names in files.items():
        if shown & {one, other}:
            yield (
                f"Worktrees {one} and {other} will conflict in {abbreviated_list(names, 3)}. "
                f"Take a look: worktreectl{repo_option} overlap"
            )


def _for_ports(entries: list[ListedWorktree], shown: set[str]) -> Iterator[str]:
    by_offset = defaultdict(list)
    for entry in entries:
        if not entry.bare:
            by_offset[entry.port_offset].append(entry)
    for offset, group in by_offset.items():
        if len(group) > 1 and any(entry.path in shown for entry in group):
            names = " and ".join(entry.id for entry in group)
            yield f"Port offset collision: {names} share offset {offset}, so their ports may clash."
