"""Creates a worktree, fills it with unsaved work, removes it and restores it."""

import contextlib
import json
import os
import random
import stat

from worktreed.base.paths import read_bytes
from worktreed.cli.self_test.random_edits import write_file
from worktreed.cli.self_test.scratch import Scratch, step_failure

_BRANCH = "self-test"
_UNSAVED_FILES = ("Notes.txt", "new/caf\u00e9", "new/nai\u0308ve", "build/ignored.log", "run.sh")


class WorktreeRoundTrip:
    """The steps on one worktree. Each step needs the one before it, and returns what it showed."""

    def __init__(self, scratch: Scratch, seed: int) -> None:
        self._scratch = scratch
        self._random = random.Random(seed)
        self._path = ""
        self._before: dict[str, object] = {}

    def create(self) -> str:
        scratch = self._scratch
        self._path = scratch.worktreectl("create", _BRANCH, "--base", "HEAD").removesuffix("\n")
        branch = scratch.git("branch", "--show-current", cwd=self._path).strip()
        head = scratch.git("rev-parse", "HEAD", cwd=self._path)
        if (branch, head) != (_BRANCH, scratch.git("rev-parse", "HEAD")):
            raise step_failure(f"the new worktree is on {branch or 'no branch'}, at {head.strip()}")
        return "git finds the new worktree on its branch"

    def ask_in_another_case(self) -> str:
        folder, name = os.path.split(self._path)
        if not os.path.exists(other := f"{folder}/{name.upper()}"):
            return "the file system tells letter case apart, so there is nothing to test"
        rows = json.loads(self._scratch.worktreectl("list", "--json", "-C", other))["worktrees"]
        found = [(row["path"], row["dirtyCount"]) for row in rows if row["current"]]
        if found != [(self._path, 0)]:
            raise step_failure(f"{other} was not taken for that clean worktree, but for {found}")
        return "a path in another letter case names the same worktree"

    def remove(self) -> str:
        self._add_unsaved_work()
        self._before = self._read_state()
        self._scratch.worktreectl("remove", _BRANCH, "--force", "--delete-branch")
        is_listed = _BRANCH in self._scratch.git("branch", "--list")
        if os.path.lexists(self._path) or is_listed:
            raise step_failure(f"the {'branch' if is_listed else 'folder'} is still there")
        return "the folder and its branch are gone, with staged, untracked and ignored files"

    def restore(self) -> str:
        self._scratch.worktreectl("undo", _BRANCH)
        before, after = self._before, self._read_state()
        if differing := sorted(key for key in before | after if before.get(key) != after.get(key)):
            raise step_failure(f"these did not come back as they were: {', '.join(differing)}")
        return "every file is back byte for byte, with its mode, the index and the branch"

    def _add_unsaved_work(self) -> None:
        write_file(f"{self._path}/staged", b"staged\n")
        self._scratch.git("add", "staged", cwd=self._path)
        for name in ("staged", *_UNSAVED_FILES):
            write_file(f"{self._path}/{name}", self._random.randbytes(5000))
        os.mkdir(f"{self._path}/empty")
        # Some file systems have neither modes nor links.
        with contextlib.suppress(OSError):
            os.chmod(f"{self._path}/run.sh", 0o750)
            os.symlink("nowhere", f"{self._path}/link")

    def _read_state(self) -> dict[str, object]:
        state: dict[str, object] = {
            "the index": self._scratch.git("ls-files", "--stage", cwd=self._path),
            "the branch": self._scratch.git("log", "-1", "--format=%H %D", cwd=self._path),
        }
        for directory, folders, files in os.walk(self._path):
            for path in (f"{directory}/{name}" for name in folders + files):
                mode = os.lstat(path).st_mode
                content = read_bytes(path) if stat.S_ISREG(mode) else None
                target = os.readlink(path) if stat.S_ISLNK(mode) else None
                state[os.path.relpath(path, self._path)] = mode, content, target
        return state
