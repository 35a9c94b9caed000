"""This module finds work whose only copy is in a worktree, so that a removal can refuse to take it.

It looks beyond `git status`: at paused operations, commits that are on no branch, edits that index
flags hide, submodules and nested repositories. It always asks git, and never a cache.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread, run_both
from worktreed.base.text import abbreviated_list
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.history import ReflogEntry, read_reflog
from worktreed.git.index import gitlinks_in
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import ANY_STATUS, Git, GitFailure, join_lines, split_nul
from worktreed.git.status import StatusEntry, read_status
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.directory_trees import is_git_dir, module_git_dirs
from worktreed.tracking.repo import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target

# These options override any of the user's settings that could hide a change from a safety check.
_SHOW_ALL = ("--untracked-files=all", "--ignore-submodules=none")
_SCRATCH_INDEX_CONFIG = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.hooksPath": os.devnull,
}
# In the output of `ls-files -v --stage`, the tag S means skip-worktree, and any lower-case tag
# means assume-unchanged.
_FLAGGED = re.compile(rb"\0[a-zS] ([^\t]*)\t([^\0]*)")
_FETCHED = re.compile(r"^([0-9a-f]+)\t.* of (?!\.$).+", re.MULTILINE)
_LEFT_DETACHED = re.compile(r"checkout: moving from [0-9a-f]{40,64} ")
# The groups are the new commit, the time and the reason. The line that records the deletion of
# HEAD's branch has a commit of all zeros, and does not match.
_REFLOG_LINE = re.compile(
    r"^[0-9a-f]+ (0*[1-9a-f][0-9a-f]*) [^>\n]*> ([0-9]+) [+-][0-9]+\t?(.*)\n", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class UnsavedWork:
    """The unsaved work that was found in one worktree."""

    # These paths have uncommitted changes.
    dirty: list[str]
    # This holds a phrase for the user about each kind of work that `git status` does not list.
    hidden: list[str]
    # git ignores these files and folders. A folder's path ends in a slash.
    ignored: list[str]


async def find_unsaved(
    repo: Repo, bases: Bases, worktree: Worktree, checkout: Location | None
) -> UnsavedWork:
    """Return the worktree's unsaved work. `checkout` is None if its files are missing."""
    git, admin = repo.git, repo.here.admin(worktree.git_dir)
    if head := worktree.head:
        reflog = await read_reflog(git, admin, "HEAD")
    else:
        reflog = await read_in_thread(_read_head_reflog_file, worktree)
        head = reflog[0].commit if reflog else None
    hidden = [f"a paused {worktree.operation}"] if worktree.operation else []
    if stranded := await _stranded_commits(repo, bases, worktree, head, reflog):
        hidden.append(
            f"commits on no branch ({abbreviated_list([commit[:10] for commit in stranded])})"
        )
    for module in await read_in_thread(lambda: list(module_git_dirs(worktree.git_dir))):
        if await _has_unpushed(git, module, repo.here.common_dir + module[len(worktree.git_dir) :]):
            name = os.path.relpath(module, f"{worktree.git_dir}/modules")
            hidden.append(f"commits that only its submodule {name} has")
    if checkout is None:
        return UnsavedWork(await _staged(git, admin, head), hidden, [])

    files = await _scan_files(git, checkout)
    dirty = [entry.path for entry in files.changed]
    if head and not worktree.head:
        # The branch was deleted, so git reports every file as newly added. Compare with the commit
        # that the worktree was last on instead.
        unstaged = [
            entry.path
            for entry in files.changed
            if entry.staged_change != "A" or entry.unstaged_change
        ]
        dirty = sorted({*unstaged, *await _staged(git, checkout, head)})
    for what, paths in (
        ("edits that skip-worktree or assume-unchanged hides", files.flagged),
        ("repositories nested in it", files.repositories),
        ("files in the folder of a submodule that is not initialised", files.uninitialised),
    ):
        if paths:
            hidden.append(f"{what} ({abbreviated_list(paths)})")
    return UnsavedWork(list(dict.fromkeys(dirty + files.dirty_submodules)), hidden, files.ignored)


@dataclass(frozen=True, slots=True)
class _FileScan:
    """What a scan of one checkout's files found. Every list but `changed` holds paths."""

    changed: list[StatusEntry]
    ignored: list[str]
    # These files have edits that skip-worktree or assume-unchanged hides.
    flagged: list[str]
    # These nested repositories have unsaved work.
    repositories: list[str]
    # These submodules are not initialised, but their folders have files in them.
    uninitialised: list[str]
    dirty_submodules: list[str]


async def _scan_files(git: Git, checkout: Location) -> _FileScan:
    """Scan a checkout, and then each of its submodules in the same way.

    `git status` is not enough for a submodule, because it obeys the submodule's own settings there.
    """
    root = checkout.require_root()
    (changed, ignored), (flagged, gitlinks) = await run_both(
        partial(_changed_and_ignored, git, checkout), partial(flagged_edits, git, checkout)
    )
    nested = await read_in_thread(_repositories_in, root, ignored, gitlinks)
    repositories = [path for path in nested if await _nested_has_work(git, f"{root}/{path}")]
    files = _FileScan(changed, ignored, flagged, repositories, [], [])
    for path in gitlinks:
        names = await read_in_thread(names_in, folder := f"{root}/{path}")
        if ".git" in names and not os.path.islink(folder):
            git_dir = await read_in_thread(git_dir_named_by, folder)
            inner = await _scan_files(git, Location(folder, git_dir, git_dir))
            files.flagged.extend(f"{path}/{name}" for name in inner.flagged)
            files.repositories.extend(f"{path}/{name}" for name in inner.repositories)
            files.uninitialised.extend(f"{path}/{name}" for name in inner.uninitialised)
            if inner.changed or inner.dirty_submodules:
                files.dirty_submodules.append(path)
        elif names:
            files.uninitialised.append(path)
    return files


async def _changed_and_ignored(git: Git, checkout: Location) -> tuple[list[StatusEntry], list[str]]:
    """Return the status entries of changed files, and the paths that git ignores."""
    entries = (await read_status(git, checkout, *_SHOW_ALL, "--ignored=matching")).entries
    ignored = [entry.path for entry in entries if entry.is_ignored]
    return [entry for entry in entries if not entry.is_ignored], ignored


async def _staged(git: Git, location: Location, head: str | None) -> list[str]:
    args = ("diff-index", "--cached", "--name-only", "-z", head) if head else ("ls-files", "-z")
    return split_nul((await git.read(location, *args, "--")).stdout)


def _read_head_reflog_file(worktree: Worktree) -> tuple[ReflogEntry, ...]:
    """Return HEAD's reflog, newest first. git will not read it once HEAD's branch is gone."""
    found = _REFLOG_LINE.findall(read_text(f"{worktree.git_dir}/logs/HEAD") or "")
    return tuple(ReflogEntry(commit, int(time), reason) for commit, time, reason in reversed(found))


async def _stranded_commits(
    repo: Repo, bases: Bases, worktree: Worktree, head: str | None, reflog: Sequence[ReflogEntry]
) -> list[str]:
    """Return the unmerged tips that only this worktree's HEAD, reflog or private refs lead to."""
    admin = repo.here.admin(worktree.git_dir)
    private = await repo.git.read(admin, "for-each-ref", "--format=%(objectname)", "refs/worktree")
    tips = private.text.split()
    if head and not (worktree.branch and worktree.head):
        tips.append(head)
    tips += [
        previous.commit
        for entry, previous in pairwise(reflog)
        if _LEFT_DETACHED.match(entry.reason)
    ]
    targets = dict(bases.merge_targets())
    if worktree.head and worktree.branch:
        targets[LOCAL + worktree.branch] = worktree.head
    unreachable = await only_reachable_from(repo, tips)
    return [
        tip
        for tip in dict.fromkeys(tips)
        if tip in unreachable and not await merged_target(repo, bases, targets, tip)
    ]


async def only_reachable_from(repo: Repo, tips: Iterable[str], but: str | None = None) -> set[str]:
    """Return the commits reachable from `tips` that no branch, tag or remote branch contains.

    The branch `but` is not counted as containing anything.
    """
    stdin_text = join_lines(tips)
    if not stdin_text:
        return set()
    others = [f"--exclude={but}"] if but else []
    answer = await repo.git.read(
        repo.here.repo_location, "rev-list", "--stdin", "--not", *others, "--branches", "--remotes",
        "--tags", stdin=stdin_text,
    )  # fmt: skip
    return set(answer.text.split())


async def flagged_edits(
    git: Git, checkout: Location, *pathspecs: str
) -> tuple[list[str], list[str]]:
    """Return the edited files that index flags hide from git, and the paths of the submodules."""
    listed = await git.read(
        checkout, "ls-files", "-z", "-v", "--stage", "--sparse", "--", *pathspecs
    )
    listing, root = b"\0" + listed.stdout, os.fsencode(checkout.require_root())
    gitlinks = gitlinks_in(listing)

    def on_disk() -> bytes:
        # A file that is absent because of a sparse checkout does not count as edited.
        return b"".join(
            b"%s\t%s\0" % (entry, path)
            for entry, path in _FLAGGED.findall(listing)
            if not path.endswith(b"/") and os.path.lexists(b"%s/%s" % (root, path))
        )

    if not (entries := await read_in_thread(on_disk)):
        return [], gitlinks
    # Copy the entries, without their flags, into a scratch index, so that git compares the files.
    with tempfile.TemporaryDirectory(prefix="worktreed-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        for args, stdin in ((("-z", "--index-info"), entries), (("-q", "--refresh"), b"")):
            await git.read(
                checkout, "update-index", *args, stdin=stdin, config=_SCRATCH_INDEX_CONFIG, env=env
            )
        edited = await git.read(
            checkout, "diff-files", "--name-only", "-z", config=_SCRATCH_INDEX_CONFIG, env=env
        )
    return split_nul(edited.stdout), gitlinks


def _repositories_in(root: str, ignored: list[str], gitlinks: list[str]) -> list[str]:
    """Return the repositories in ignored folders, and submodules with their own `.git` folder."""
    found = [path for path in gitlinks if os.path.isdir(f"{root}/{path}/.git")]
    for top in (path for path in ignored if path.endswith("/")):
        for directory, folders, files in os.walk(f"{root}/{top}"):
            if ".git" in folders or ".git" in files or is_git_dir(folders + files):
                found.append(os.path.relpath(directory, root))
                folders[:] = [name for name in folders if name not in (".git", "objects")]
    return found


async def _nested_has_work(git: Git, path: str) -> bool:
    """Return whether the nested repository at `path` has uncommitted or unpushed work.

    A clean clone whose commits are all on its remote has none. Package managers make such clones.
    """
    dot_git = f"{path}/.git"
    if not os.path.lexists(dot_git):
        return await _has_unpushed(git, path)
    if not os.path.isdir(dot_git):
        # Some tools leave an empty `.git` file to stop git's upward search. A `.git` file that
        # names a git directory belongs to a real checkout.
        target = (read_text(dot_git) or "").removeprefix("gitdir: ").strip()
        if not target:
            return False
        dot_git = os.path.join(path, target)
        if "commondir" in names_in(dot_git):
            return True
    if not is_git_dir(names_in(dot_git)):
        return False
    status = await git.read(path, "status", "--porcelain", *_SHOW_ALL, ok=ANY_STATUS)
    return bool(status.status or status.stdout) or await _has_unpushed(git, dot_git)


async def _has_unpushed(git: Git, git_dir: str, main_copy: str | None = None) -> bool:
    """Return whether a repository has commits that no remote has, or git cannot tell.

    `main_copy` is the main checkout's repository for the same submodule. A commit that is there is
    as safe as one on a remote.
    """

    async def missing_from(git_dir: str, *args: str, stdin: bytes = b"") -> bytes | None:
        # Use the git directory as the working tree, because the one in its config may be gone.
        location = Location(git_dir, git_dir, git_dir)
        answer = await git.read(location, "rev-list", *args, stdin=stdin, ok=ANY_STATUS)
        return None if answer.status else answer.stdout

    unpushed = await missing_from(
        git_dir, "--ignore-missing", "--stdin", "--exclude=refs/tags/*", "--all", "--reflog",
        "--not", "--remotes", stdin=await _exclude_downloaded(git, git_dir),
    )  # fmt: skip
    if unpushed and main_copy and os.path.isdir(main_copy):
        unpushed = await missing_from(main_copy, "--stdin", "--not", "--all", stdin=unpushed)
    return unpushed != b""


async def _exclude_downloaded(git: Git, git_dir: str) -> bytes:
    """Return `rev-list` input that excludes the commits that were cloned or fetched.

    A commit that was fetched by tag or by id came from a remote, though no remote branch has it.
    """
    fetched = await read_in_thread(read_text, f"{git_dir}/FETCH_HEAD")
    found = _FETCHED.findall(fetched or "")
    with contextlib.suppress(GitFailure):
        reflog = await read_reflog(git, Location(git_dir, git_dir, git_dir), "HEAD")
        found += [entry.commit for entry in reflog if entry.reason.startswith("clone: from ")]
    return "".join(f"^{commit}\n" for commit in found).encode()
