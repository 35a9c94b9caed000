"""Watches git directories by calling `stat` on their files, because git's fsmonitor skips them.

Each `drain` compares every watched directory with what the last one saw, so it finds every change
that has finished. Its cost grows with the number of files, which suits only a git directory.
watchfiles tells the backend when to look while no request does.
"""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterator

import anyio

from worktreed.base.file_age import FileStamp, file_stamp
from worktreed.base.paths import open_regular
from worktreed.base.tasks import Wakeup
from worktreed.watch.stat_probe import identity_of
from worktreed.watch.watcher import CannotWatch, FileEventKind, Watch
from worktreed.watch.watchfiles_backend import PortableWatcher

# Checking more files than this before each answer would cost as much as asking git.
_MAX_FILES = 20_000
_MAX_COMPARED_BYTES = 1 << 16
# The shortest checksum at the end of git's index is this long.
_CHECKSUM_BYTES = 20
# A kernel's clock for file times ticks at least every 10 ms. A file system may round those times
# further, to 10 ms (exFAT), 1 s (HFS+) or 2 s (FAT).
_KERNEL_TICK_NS = 10_000_000
_FINE_WINDOW_NS, _COARSE_WINDOW_NS = 3 * _KERNEL_TICK_NS, 3_000_000_000
_PAUSE_S = 0.02

_Event = tuple[str, FileEventKind]


def _is_racy(stamp: FileStamp, now_ns: int) -> bool:
    """Return whether a write after `now_ns` could leave the stamp as it is."""
    _inode, _size, _written_ns, changed_ns = stamp
    window_ns = _FINE_WINDOW_NS if changed_ns % _KERNEL_TICK_NS else _COARSE_WINDOW_NS
    return abs(now_ns - changed_ns) < window_ns


def _content_of(path: str, size: int) -> object:
    """Return a value that differs if the file's content does. A new object equals no other."""
    name = os.path.basename(path)
    # Closing a descriptor of a database would release the locks that SQLite holds on it.
    if ".db" not in name:
        with contextlib.suppress(OSError), open_regular(path) as file:
            if size <= _MAX_COMPARED_BYTES:
                return file.read(_MAX_COMPARED_BYTES)
            # With `index.skipHash`, the checksum is all zeros.
            if name == "index":
                checksum = os.pread(file.fileno(), _CHECKSUM_BYTES, size - _CHECKSUM_BYTES)
                return checksum if any(checksum) else object()
    return object()


class _Directory:
    """What one directory held at the last check. Creating one raises OSError if it is gone."""

    def __init__(self, path: str, wake_up_watch: Watch) -> None:
        self.wake_up_watch = wake_up_watch
        # The keys are whole paths, which saves joining them for each check.
        self.files: dict[str, FileStamp | None] = {}
        self._path = path
        self._subdirectories: dict[str, int] = {}
        # A file's content is kept only while its stamp is racy.
        self._contents: dict[str, object] = {}
        self._stamp: FileStamp | None = None
        self._is_racy = False
        info = os.lstat(path)
        if not stat.S_ISDIR(info.st_mode):
            raise NotADirectoryError(path)
        self._identity: tuple[int, ...] | None = identity_of(info)
        self._check([], time.time_ns())

    def has_new_stamp(self) -> bool:
        """Return whether the directory itself has changed, without looking at its files."""
        try:
            return file_stamp(os.lstat(self._path)) != self._stamp
        except OSError:
            return True

    def changes(self, now_ns: int) -> list[_Event]:
        """Return what has changed since the last call. `now_ns` was read before this call."""
        events: list[_Event] = []
        try:
            self._check(events, now_ns)
        except OSError:
            if self._identity:
                events.append(("", FileEventKind.DIRECTORY))
            self._identity = self._stamp = None
        return events

    def _check(self, events: list[_Event], now_ns: int) -> None:
        info = os.lstat(self._path)
        if (stamp := file_stamp(info)) != self._stamp or self._is_racy:
            self._list(events)
            identity = identity_of(info)
            if identity != self._identity:
                events.append(("", FileEventKind.DIRECTORY))
            elif stamp != self._stamp:
                events.append(("", FileEventKind.ENTRIES))
            self._identity, self._stamp, self._is_racy = identity, stamp, _is_racy(stamp, now_ns)
        for path, before in self.files.items():
            try:
                now = file_stamp(os.lstat(path))
            except FileNotFoundError:
                now = None
            if (now != before or path in self._contents) and self._record(path, now, now_ns):
                events.append((os.path.basename(path), FileEventKind.FILE))

    def _record(self, path: str, stamp: FileStamp | None, now_ns: int) -> bool:
        """Remember the file's state, and return whether that differs from the last."""
        before = self.files[path], self._contents.pop(path, None)
        self.files[path], content = stamp, None
        if stamp and ((is_racy := _is_racy(stamp, now_ns)) or stamp == before[0]):
            content = _content_of(path, stamp[1])
            if is_racy:
                self._contents[path] = content
        return (stamp, content) != before

    def _list(self, events: list[_Event]) -> None:
        files, subdirectories = {}, {}
        with os.scandir(self._path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    subdirectories[entry.name] = entry.inode()
                elif not entry.name.endswith(".lock") and (entry.is_symlink() or entry.is_file()):
                    files[entry.path] = self.files.get(entry.path)
        for name in {name for name, _ in subdirectories.items() ^ self._subdirectories.items()}:
            events.append((name, FileEventKind.DIRECTORY))
        for path in self.files.keys() - files.keys():
            self._contents.pop(path, None)
            events.append((os.path.basename(path), FileEventKind.FILE))
        self.files, self._subdirectories = files, subdirectories


class StatWatcher:
    """The Watcher of one repository's git directories, where git's fsmonitor watches its trees."""

    name = "fsmonitor"
    exact = True

    def __init__(self) -> None:
        # The repository's worktrees share this watcher, and so its child process.
        self.wake_ups = PortableWatcher(polling=False)
        self._directories: dict[Watch, _Directory] = {}
        self._lock = threading.Lock()
        self._woken = Wakeup()
        self._running_reads = 0

    def watch(self, directory: str, watch: Watch) -> None:
        found = _Directory(directory, Watch(self._wake, ""))
        with self._lock:
            if sum(len(each.files) for each in (found, *self._directories.values())) > _MAX_FILES:
                raise CannotWatch(
                    f"the git directory has over {_MAX_FILES} refs and reflogs to check"
                )
            self._directories[watch] = found
            self.wake_ups.watch(directory, found.wake_up_watch)

    def unwatch(self, watch: Watch) -> None:
        with self._lock:
            self.wake_ups.unwatch(self._directories.pop(watch).wake_up_watch)

    def drain(self) -> None:
        self._deliver(only_new_stamps=False)

    def _deliver(self, *, only_new_stamps: bool) -> None:
        now_ns = time.time_ns()
        with self._lock:
            for watch, directory in self._directories.items():
                if only_new_stamps and not directory.has_new_stamp():
                    continue
                for name, event_kind in directory.changes(now_ns):
                    if self._running_reads or event_kind is not FileEventKind.ENTRIES:
                        watch.handler(watch.label, name, event_kind)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Enclose a read whose result will be cached.

        A file that appears and vanishes between two checks changes only its directory's stamp. That
        matters only if a read saw the file, so ENTRIES events are delivered only during reads.
        """
        self._running_reads += 1
        try:
            yield
        finally:
            try:
                self._deliver(only_new_stamps=True)
            finally:
                self._running_reads -= 1

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.wake_ups.run)
            while True:
                await self._woken.wait()
                self.drain()
                await anyio.sleep(_PAUSE_S)

    def _wake(self, _label: str, _name: str, _kind: FileEventKind) -> None:
        self._woken.wake()
