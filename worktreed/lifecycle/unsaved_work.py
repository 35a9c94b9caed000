"""Finds the work of which a worktree holds the only copy, including what status hides."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from worktreed.base.paths import names_in, read_text
from worktreed.base.tasks import read_in_thread, together
from worktreed.base.text import some_of
from worktreed.git.discovery import git_dir_named_by
from worktreed.git.history import read_reflog
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL
from worktreed.git.runner import ANY_STATUS, Git, GitFailure, records
from worktreed.git.status import StatusEntry, read_status
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.directory_trees import is_git_dir, module_git_dirs
from worktreed.tracking.facts import Repo
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.merged import merged_target

# No setting may hide anything from a safety check.
_SHOW_ALL = ("--untracked-files=all", "--ignore-submodules=none")
_SCRATCH_INDEX = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.hooksPath": os.devnull,
}
# In `ls-files -v --stage`: skip-worktree is S, and assume-unchanged is any lower-case tag.
_FLAGGED = re.compile(rb"\0[a-zS] ([^\t]*)\t([^\0]*)")
_GITLINK = re.compile(rb"\0. 160000 [^\t]*\t([^\0]*)")
_FETCHED = re.compile(r"^([0-9a-f]+)\t.* of (?!\.$).+", re.MULTILINE)
_LEFT_DETACHED = re.compile(r"checkout: moving from [0-9a-f]{40,64} ")


@dataclass(frozen=True, slots=True)
class Findings:
    dirty: list[str]
    # One phrase for each kind of hidden work.
    hidden: list[str]
    # The files and folders that git ignores. A folder ends in a slash.
    ignored: list[str]


async def find_unsaved(
    repo: Repo, bases: Bases, worktree: Worktree, checkout: Location | None
) -> Findings:
    """`checkout` is None when the worktree's files are missing."""
    git, admin = repo.git, repo.here.admin(worktree.git_dir)
    head = worktree.head or await read_in_thread(_head_before_its_branch_went, worktree)
    hidden = [f"a paused {worktree.operation}"] if worktree.operation else []
    if stranded := await _stranded_commits(repo, bases, worktree, head):
        hidden.append(f"commits on no branch ({some_of([commit[:10] for commit in stranded])})")
    for module in await read_in_thread(lambda: list(module_git_dirs(worktree.git_dir))):
        if await _has_unpushed(git, module, repo.here.common_dir + module[len(worktree.git_dir) :]):
            name = os.path.relpath(module, f"{worktree.git_dir}/modules")
            hidden.append(f"commits that only its submodule {name} has")
    if checkout is None:
        return Findings(await _staged(git, admin, head), hidden, [])

    files = await _look_at_files(git, checkout)
    dirty = [entry.path for entry in files.changed]
    if head and not worktree.head:
        # With its branch gone git calls every file new, so compare with the commit it was on.
        unstaged = [
            entry.path
            for entry in files.changed
            if entry.staged_change != "A" or entry.unstaged_change
        ]
        dirty = sorted({*unstaged, *await _staged(git, checkout, head)})
    for what, paths in (
        ("edits that skip-worktree or assume-unchanged hides", files.flagged),
        ("repositories nested in it", files.repositories),
        ("files in the folder of a submodule that is not initialised", files.stray),
    ):
        if paths:
            hidden.append(f"{what} ({some_of(paths)})")
    return Findings(list(dict.fromkeys(dirty + files.dirty_submodules)), hidden, files.ignored)


@dataclass(frozen=True, slots=True)
class _Files:
    # Status entries. The rest are paths.
    changed: list[StatusEntry]
    ignored: list[str]
    flagged: list[str]
    repositories: list[str]
    stray: list[str]
    dirty_submodules: list[str]


async def _look_at_files(git: Git, checkout: Location) -> _Files:
    """Each submodule is looked at in the same way: status leaves it to its own settings."""
    root = checkout.require_root()
    (changed, ignored), (flagged, gitlinks) = await together(
        partial(_changed_and_ignored, git, checkout), partial(_flagged_edits, git, checkout)
    )
    nested = await read_in_thread(_repositories_in, root, ignored, gitlinks)
    repositories = [path for path in nested if await _nested_has_work(git, f"{root}/{path}")]
    files = _Files(changed, ignored, flagged, repositories, [], [])
    for path in gitlinks:
        names = await read_in_thread(names_in, folder := f"{root}/{path}")
        if ".git" in names and not os.path.islink(folder):
            git_dir = await read_in_thread(git_dir_named_by, folder)
            inner = await _look_at_files(git, Location(folder, git_dir, git_dir))
            files.flagged.extend(f"{path}/{name}" for name in inner.flagged)
            files.repositories.extend(f"{path}/{name}" for name in inner.repositories)
            files.stray.extend(f"{path}/{name}" for name in inner.stray)
            if inner.changed or inner.dirty_submodules:
                files.dirty_submodules.append(path)
        elif names:
            files.stray.append(path)
    return files


async def _changed_and_ignored(git: Git, checkout: Location) -> tuple[list[StatusEntry], list[str]]:
    """Status entries, and the paths that are ignored."""
    entries = (await read_status(git, checkout, *_SHOW_ALL, "--ignored=matching")).entries
    ignored = [entry.path for entry in entries if entry.is_ignored]
    return [entry for entry in entries if not entry.is_ignored], ignored


async def _staged(git: Git, location: Location, head: str | None) -> list[str]:
    args = ("diff-index", "--cached", "--name-only", "-z", head) if head else ("ls-files", "-z")
    return records((await git.read(location, *args, "--")).stdout)


def _head_before_its_branch_went(worktree: Worktree) -> str | None:
    # git will not read the reflog of a HEAD that leads nowhere.
    moves = (read_text(f"{worktree.git_dir}/logs/HEAD") or "").split("\n")[:-1]
    commits = (commit for move in reversed(moves) for commit in move.split(" ")[1:2])
    return next((commit for commit in commits if re.fullmatch("0*[1-9a-f][0-9a-f]*", commit)), None)


async def _stranded_commits(
    repo: Repo, bases: Bases, worktree: Worktree, head: str | None
) -> list[str]:
    """Tips that only this worktree's HEAD, reflog or private refs lead to."""
    admin = repo.here.admin(worktree.git_dir)
    private = await repo.git.read(admin, "for-each-ref", "--format=%(objectname)", "refs/worktree")
    tips = private.text.split()
    if head and not (worktree.branch and worktree.head):
        tips.append(head)
    targets = dict(bases.merge_targets())
    if worktree.head:
        moves = await read_reflog(repo.git, admin, "HEAD")
        tips += [was.commit for move, was in pairwise(moves) if _LEFT_DETACHED.match(move.reason)]
        if worktree.branch:
            targets[LOCAL + worktree.branch] = worktree.head
    unreachable = await only_reachable_from(repo, tips)
    return [
        tip
        for tip in dict.fromkeys(tips)
        if tip in unreachable and not await merged_target(repo, bases, targets, tip)
    ]


async def only_reachable_from(repo: Repo, tips: Iterable[str], but: str | None = None) -> set[str]:
    """The commits behind `tips` that no branch (other than `but`), tag or remote branch has."""
    asked = "".join(f"{tip}\n" for tip in tips).encode()
    if not asked:
        return set()
    others = [f"--exclude={but}"] if but else []
    answer = await repo.git.read(
        repo.here.shared, "rev-list", "--stdin", "--not", *others, "--branches", "--remotes",
        "--tags", stdin=asked,
    )  # fmt: skip
    return set(answer.text.split())


async def _flagged_edits(git: Git, checkout: Location) -> tuple[list[str], list[str]]:
    """Edited files that the index tells git not to look at, and the index's gitlinks."""
    listed = await git.read(checkout, "ls-files", "-z", "-v", "--stage", "--sparse")
    listing, root = b"\0" + listed.stdout, os.fsencode(checkout.require_root())
    gitlinks = list(map(os.fsdecode, _GITLINK.findall(listing)))

    def on_disk() -> bytes:
        # A file that sparse checkout left out is no edit.
        return b"".join(
            b"%s\t%s\0" % (entry, path)
            for entry, path in _FLAGGED.findall(listing)
            if not path.endswith(b"/") and os.path.lexists(b"%s/%s" % (root, path))
        )

    if not (entries := await read_in_thread(on_disk)):
        return [], gitlinks
    # The same entries, without their flags, in an index of their own.
    with tempfile.TemporaryDirectory(prefix="worktreed-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        for args, stdin in ((("-z", "--index-info"), entries), (("-q", "--refresh"), b"")):
            await git.read(
                checkout, "update-index", *args, stdin=stdin, config=_SCRATCH_INDEX, env=env
            )
        edited = await git.read(
            checkout, "diff-files", "--name-only", "-z", config=_SCRATCH_INDEX, env=env
        )
    return records(edited.stdout), gitlinks


def _repositories_in(root: str, ignored: list[str], gitlinks: list[str]) -> list[str]:
    """Those in ignored folders, and submodules that keep their own git directory."""
    found = [path for path in gitlinks if os.path.isdir(f"{root}/{path}/.git")]
    for top in (path for path in ignored if path.endswith("/")):
        for directory, folders, files in os.walk(f"{root}/{top}"):
            if ".git" in folders or ".git" in files or is_git_dir(folders + files):
                found.append(os.path.relpath(directory, root))
                folders[:] = [name for name in folders if name not in (".git", "objects")]
    return found


async def _nested_has_work(git: Git, path: str) -> bool:
    """A clean clone that its remote has all of, as package managers make, does not."""
    dot_git = f"{path}/.git"
    if not os.path.lexists(dot_git):
        return await _has_unpushed(git, path)
    if not os.path.isdir(dot_git):
        # Some tools leave an empty `.git` file to stop git's search. A real one is a checkout.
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


async def _has_unpushed(git: Git, git_dir: str, twin: str | None = None) -> bool:
    """`twin` is the main checkout's copy of the same submodule, which is as good as a remote."""

    async def missing_from(git_dir: str, *args: str, stdin: bytes = b"") -> bytes | None:
        # Its own directory for a working tree, as the one in its config may be gone.
        location = Location(git_dir, git_dir, git_dir)
        answer = await git.read(location, "rev-list", *args, stdin=stdin, ok=ANY_STATUS)
        return None if answer.status else answer.stdout

    unpushed = await missing_from(
        git_dir, "--ignore-missing", "--stdin", "--exclude=refs/tags/*", "--all", "--reflog",
        "--not", "--remotes", stdin=await _not_downloaded(git, git_dir),
    )  # fmt: skip
    if unpushed and twin and os.path.isdir(twin):
        unpushed = await missing_from(twin, "--stdin", "--not", "--all", stdin=unpushed)
    return unpushed != b""


async def _not_downloaded(git: Git, git_dir: str) -> bytes:
    """Excludes what was cloned or fetched by tag or id, which no remote branch leads to."""
    fetched = await read_in_thread(read_text, f"{git_dir}/FETCH_HEAD")
    found = _FETCHED.findall(fetched or "")
    with contextlib.suppress(GitFailure):
        moves = await read_reflog(git, Location(git_dir, git_dir, git_dir), "HEAD")
        found += [move.commit for move in moves if move.reason.startswith("clone: from ")]
    return "".join(f"^{commit}\n" for commit in found).encode()
