"""A status that looks only at what changed.

git does the whole job, on a private copy of the index that carries its untracked cache and
fsmonitor state, and we play the fsmonitor. The copy is written once, when it is seeded. Each
later run is told of every path touched since then, so no token has to be kept in step.
"""

import contextlib
import os
import shutil
import stat
import tempfile

from worktreed.base.tasks import finish_in_thread
from worktreed.git.status import Status, read_status
from worktreed.tracking.memo import now
from worktreed.tracking.tree_watch import TreeWatch

# git runs the hook through the shell and appends two arguments, which the comment swallows.
# If the hook fails, git looks at everything.
_CONFIG = {
    "core.fsmonitor": 'exec cat "$WORKTREED_TOUCHED" #',
    "core.fsmonitorHookVersion": "2",
    "core.untrackedCache": "true",
    "core.splitIndex": "false",
    "core.ignoreStat": "false",
    "core.hooksPath": os.devnull,
}
_EVERY_PATH = ["/"]
_RESEED_PAST_PATHS = 500


class PrivateIndex:
    def __init__(self, watch: TreeWatch, scratch_dir: str | None, fewest_files: int) -> None:
        self._watch = watch
        self._scratch_dir = scratch_dir
        self._fewest_files = fewest_files
        self._file: str | None = None
        self.seeded_at = 0

    @property
    def current(self) -> bool:
        return self._file is not None and self.seeded_at > self._watch.last_upheaval()

    @property
    def wants_seed(self) -> bool:
        if not self._suits():
            return False
        outdated = self.seeded_at < self._watch.last_upheaval()
        crowded = len(self._watch.coverage.touched) > _RESEED_PAST_PATHS
        return outdated or (crowded and self._file is not None)

    def _suits(self) -> bool:
        config, tracked = self._watch.config, self._watch.coverage.tracked
        # The fsmonitor cannot speak for a submodule, and git matches its paths case by case.
        return (
            config is not None
            and self._scratch_dir is not None
            and tracked.file_count >= max(self._fewest_files, 1)
            and not (tracked.gitlinks or tracked.skips_worktree)
            and not config.is_true("core.ignoreCase")
            and not config.is_true("core.sparseCheckout")
        )

    async def seed(self) -> None:
        """Call only while the watch is complete. Without room for the copy, plain status serves."""
        began = now()
        file = None
        try:
            file, copied = await finish_in_thread(self._copy_real_index)
            await self._status(file, _EVERY_PATH, write=True)
            # git keeps quiet when it cannot write the index.
            if os.stat(file).st_ino != copied:
                self._file, file = file, self._file
            else:
                self.discard()
        except OSError:
            self.discard()
        finally:
            _remove(file)
        self.seeded_at = began
        coverage = self._watch.coverage
        coverage.touched = {path: at for path, at in coverage.touched.items() if at > began}

    async def status(self) -> Status | None:
        """None if plain status has to answer. Call only while the watch is complete."""
        file = self._file
        if file is None or not self.current:
            return None
        touched = list(self._watch.coverage.touched)
        try:
            if _any_has_another_name(self._watch.location.require_root(), touched):
                # Not even a later refresh would look at that name.
                self._watch.coverage.reset()
                return None
            status = await self._status(file, touched, write=False)
        except OSError:
            return None
        # git takes a missing index for an empty one.
        return status if os.path.exists(file) else None

    def discard(self) -> None:
        _remove(self._file)
        self._file = None

    def _copy_real_index(self) -> tuple[str, int]:
        file = f"{self._scratch_dir}/index-{now()}"
        try:
            with open(f"{self._watch.location.git_dir}/index", "rb") as real:
                with open(file, "wb") as copy:
                    shutil.copyfileobj(real, copy)
                seen = os.fstat(real.fileno())
            # git distrusts entries that are as new as the index, so the copy keeps its time.
            os.utime(file, ns=(seen.st_atime_ns, seen.st_mtime_ns))
            return file, os.stat(file).st_ino
        except OSError:
            _remove(file)
            raise

    async def _status(self, file: str, touched: list[str], *, write: bool) -> Status:
        with tempfile.NamedTemporaryFile(dir=self._scratch_dir) as reply:
            reply.write(os.fsencode("\0".join(["worktreed", *touched, ""])))
            reply.flush()
            env = {
                "GIT_INDEX_FILE": file,
                "GIT_OPTIONAL_LOCKS": str(int(write)),
                "WORKTREED_TOUCHED": reply.name,
            }
            watch = self._watch
            return await read_status(watch.repo.git, watch.location, config=_CONFIG, env=env)


def _any_has_another_name(root: str, paths: list[str]) -> bool:
    """A write raises an event for only the hard link that it went through."""
    for path in paths:
        with contextlib.suppress(OSError):
            seen = os.lstat(f"{root}/{path}")
            if stat.S_ISREG(seen.st_mode) and seen.st_nlink > 1:
                return True
    return False


def _remove(file: str | None) -> None:
    if file:
        with contextlib.suppress(OSError):
            os.unlink(file)
