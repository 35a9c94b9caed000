"""Makes the scratch worktree hold exactly one commit, whatever the last check did to it.

git works from an index of our own, which no check knows of. So a check that commits, stages files
or sets skip-worktree cannot make git overlook a file. Whatever else goes wrong, the worktree is
deleted and made again.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from worktreed.base.errors import Failure, describe, operational_failure
from worktreed.base.logs import log
from worktreed.base.paths import is_real_folder, join_relative, path_and_parents, read_text
from worktreed.base.programs import ProgramResult
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S, Git, failure_of, split_nul
from worktreed.landing.scratch import (
    ScratchInUse,
    delete_scratch_path,
    has_unfinished_work,
    write_scratch_file,
)
from worktreed.landing.scratch_submodules import Submodule, SubmoduleSources
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.checkout_state import complete_git_dir
from worktreed.lifecycle.hidden_path_list import read_hidden
from worktreed.lifecycle.shared_exclude import pattern_for

_OWN_INDEX, _FINGERPRINT_FILE = "worktreed-index", "worktreed-fingerprint"
# The clock that stamps files lags the system's clock by up to one tick of the kernel.
_FILE_CLOCK_LAG_S = 0.02
# With other values, git would leave files out, miss a change, or run a hook.
_GIT_SETTINGS = {
    "core.sparseCheckout": "false",
    "index.sparse": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "true",
    "core.checkStat": "default",
    "core.hooksPath": os.devnull,
    "core.logAllRefUpdates": "false",
}
# These settings decide what git writes for a blob.
_CONVERSION_KEY = re.compile(r"filter\..*|core\.(autocrlf|eol|symlinks|attributesfile)")
# An entry of `ls-files --stage` has a mode, an object id, a stage, a tab and a path. The listing is
# searched and not split, because most landings need only a few of its entries.
_GITLINK = re.compile(rb"\x00160000 ([0-9a-f]+) 0\t([^\0]+)")
_FOLDER = re.compile(rb"\t([^\0]*)/")
_ATTRIBUTES_END = re.compile(rb"\.gitattributes\0")


class _Outdated(Failure):
    """Raised if the worktree cannot be brought to the commit by changing only what differs."""

    def __init__(self, cause: str) -> None:
        failure = operational_failure(cause, "try again")
        super().__init__(failure.code, failure.message, failure.hint)


@dataclass(frozen=True, slots=True)
class ScratchFiles:
    """Checks one commit out in the scratch worktree."""

    change: ChangeContext
    config: Config
    held: ScratchInUse
    commit: str
    submodules: SubmoduleSources

    async def check_out(self) -> bytes:
        """Bring the tracked files to the commit, and delete the untracked ones.

        Return the listing of the tracked files, which `paths_in` can read.
        """
        if await read_in_thread(self.held.scratch.is_intact):
            try:
                git_dir = self.held.scratch.location.git_dir
                await anyio.sleep(await read_in_thread(_pause_for_python_caches, git_dir))
                return await self._update_root(clean=True)
            except (Failure, OSError) as error:
                log.info("scratch.rebuilt", path=self.held.scratch.root, cause=describe(error))
        await self.change.progress("Making the scratch worktree")
        await finish_in_thread(self.held.rebuild)
        return await self._update_root(clean=False)

    async def put_back(self) -> list[str]:
        """Undo what setup did to tracked files and to HEAD. Return the files that it changed."""
        location = self.held.scratch.location
        # Without the refresh, a file that was only touched would be named too.
        await _run_git(self.change.git, location, "update-index", "-q", "--refresh")
        changed = await _run_git(
            self.change.git, location, "diff-files", "--name-only", "-z",
            "--ignore-submodules=untracked",
        )  # fmt: skip
        await self._update_root(clean=False)
        return split_nul(changed.stdout)

    async def _update_root(self, *, clean: bool) -> bytes:
        location = self.held.scratch.location
        await finish_in_thread(_prepare_git_dir, location, self.commit)
        await complete_git_dir(self.change, location, self.config)
        hidden = await read_in_thread(read_hidden, location.git_dir) or []
        spared = [pattern_for(each.path) for each in hidden]
        return await self._update(Submodule("", location, self.commit, {}), spared, clean=clean)

    async def _update(self, checkout: Submodule, spared: Sequence[str], *, clean: bool) -> bytes:
        """Update the worktree or one of its submodules, and then the submodules inside that."""
        git, location = self.change.git, checkout.location

        async def remove_untracked() -> None:
            if clean:
                options = (f"--exclude={pattern}" for pattern in spared)
                done = await _run_git(git, location, "clean", "-ffdq", *options)
                # git only warns of a folder that it cannot read.
                if b"could not open directory" in done.stderr:
                    raise failure_of(done, "clean", str(location))

        await _write_files(git, location, checkout.commit, checkout.env)
        listed, _ = await run_both(
            partial(_run_git, git, location, "ls-files", "-z", "--stage"), remove_untracked
        )
        if clean:
            await finish_in_thread(_repair_folders, str(location), listed.stdout)
        gitlinks = await finish_in_thread(self._finish, location, listed.stdout)
        for path, commit in gitlinks.items():
            if submodule := await self.submodules.prepare(checkout, path, commit):
                await finish_in_thread(_prepare_git_dir, submodule.location, commit)
                await self._update(submodule, (), clean=clean)
        return listed.stdout

    def _finish(self, location: Location, listing: bytes) -> dict[str, str]:
        """Return each submodule's commit by its path, and give the check its index.

        git does not rewrite an unchanged file when the rules for converting it change, and does not
        delete the files of a submodule that has gone. So a change to either raises `_Outdated`.
        """
        listing = b"\0" + listing
        gitlinks = {os.fsdecode(path): id.decode() for id, path in _GITLINK.findall(listing)}
        ends = (found.start() for found in _ATTRIBUTES_END.finditer(listing))
        inputs = (
            [listing[listing.rindex(b"\0", 0, end) : end] for end in ends],
            sorted(gitlinks),
            [item for item in self.config.values.items() if _CONVERSION_KEY.fullmatch(item[0])],
            read_text(f"{location.common_dir}/info/attributes"),
        )
        fingerprint = hashlib.sha256(ascii(inputs).encode()).hexdigest()
        if (earlier := read_text(file := f"{location.git_dir}/{_FINGERPRINT_FILE}")) is None:
            write_scratch_file(file, fingerprint)
        elif earlier != fingerprint:
            raise _Outdated("its attributes, filters or submodules have changed")
        _copy_index(location.git_dir)
        return gitlinks


def paths_in(listing: bytes) -> list[str]:
    """Return the sorted paths in the listing that `check_out` gave."""
    entries = split_nul(listing)
    start = entries[0].index("\t") + 1 if entries else 0
    return sorted(entry[start:] for entry in entries)


def _pause_for_python_caches(git_dir: str) -> float:
    """Return how long to wait until no file can get the same whole second as in the last checkout.

    Python and mypy trust their caches while a source file keeps its size and its second. After a
    quick check, they could otherwise test the code of the landing before.
    """
    index = Path(git_dir, _OWN_INDEX)
    pause_s = int(index.stat().st_mtime) + 1 + _FILE_CLOCK_LAG_S - time.time()
    is_needed = 0 < pause_s <= 1 + _FILE_CLOCK_LAG_S and b".py\0" in index.read_bytes()
    return pause_s if is_needed else 0


def _prepare_git_dir(location: Location, commit: str) -> None:
    """Detach HEAD, which moves no branch that a check switched to. This does blocking I/O."""
    git_dir = location.git_dir
    if has_unfinished_work(git_dir):
        raise _Outdated(f"a git command was left unfinished in {location}")
    has_index = os.path.exists(f"{git_dir}/{_OWN_INDEX}")
    if has_index != os.path.exists(f"{git_dir}/{_FINGERPRINT_FILE}"):
        raise _Outdated(f"the last checkout in {location} was not finished")
    # A check may have made the worktree sparse, or given it settings of its own.
    for name in ("config.worktree", "info/sparse-checkout"):
        delete_scratch_path(f"{git_dir}/{name}")
    if not _uses_reftable(location):
        write_scratch_file(f"{git_dir}/HEAD", f"{commit}\n")
    elif not os.path.exists(f"{git_dir}/HEAD"):
        # git recognises a git directory by this file, and keeps the real HEAD in the table.
        write_scratch_file(f"{git_dir}/HEAD", "ref: refs/heads/.invalid\n")
        os.makedirs(f"{git_dir}/reftable", exist_ok=True)


def _repair_folders(root: str, listing: bytes) -> None:
    """Undo what git overlooks in a tracked folder: its mode, and a repository made inside it."""
    innermost = map(os.fsdecode, set(_FOLDER.findall(listing)))
    for folder in sorted({"", *(up for each in innermost for up in path_and_parents(each))}):
        path = join_relative(root, folder)
        if not stat.S_ISDIR(mode := os.lstat(path).st_mode):
            raise _Outdated(f"{path} is no longer a folder")
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
        if folder:
            delete_scratch_path(f"{path}/.git")


def _uses_reftable(location: Location) -> bool:
    return is_real_folder(f"{location.common_dir}/reftable")


async def _write_files(git: Git, location: Location, commit: str, env: Mapping[str, str]) -> None:
    if _uses_reftable(location):
        await _run_git(git, location, "update-ref", "--no-deref", "HEAD", commit)
    # Unlike `read-tree`, `checkout` looks at the unchanged files with several threads.
    done = await _run_git(
        git, location, "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules",
        commit, "--", env=env,
    )  # fmt: skip
    # git only warns of a file that it cannot delete.
    if b"unable to unlink" in done.stderr:
        raise failure_of(done, "checkout", str(location))


def _copy_index(git_dir: str) -> None:
    """The copy keeps its time, from which git tells which entries it cannot trust."""
    delete_scratch_path(index := f"{git_dir}/index")
    shutil.copy2(f"{git_dir}/{_OWN_INDEX}", index)


async def _run_git(
    git: Git, location: Location, *args: str, env: Mapping[str, str] = {}
) -> ProgramResult:
    own_env = {"GIT_INDEX_FILE": f"{location.git_dir}/{_OWN_INDEX}", "GIT_LFS_SKIP_SMUDGE": "0"}
    return await git.run(
        location, *args, config=_GIT_SETTINGS, env={**own_env, **env}, timeout=LONG_TIMEOUT_S
    )
