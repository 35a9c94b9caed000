"""Updates a cached status by running `git status` on the changed paths alone.

While the ignore and attribute rules are unchanged, a changed path can affect the status entries of
only one *scope*. The scope is the shallowest path at or above the changed path that is not a
tracked directory. If there is no such path, the scope is the changed directory itself. git gives
the status of those scopes, and all other entries are kept.

A path has changed if its file was touched, if its entry differs between the old index and the new
(see held_index.py), or if it differs between the old HEAD and the new.

Loading the index takes most of git's time, so git is given an excerpt that has only the entries in
the scopes. Wherever entries can depend on one another, as with renames, the caller has to run a
full status instead. The same goes for a path that is spelled in two ways (see other_spellings.py).
"""

import bisect
import contextlib
import itertools
import math
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from worktreed.base.paths import join_relative, open_regular, outermost, path_and_parents, read_text
from worktreed.base.tasks import run_both
from worktreed.git.index_file import MARKER_PATH, IndexEntry, IndexMap, UnsupportedIndex
from worktreed.git.location import Location
from worktreed.git.runner import Git, GitFailure
from worktreed.git.status import Status, StatusEntry, read_status
from worktreed.git.tree_changes import changed_paths
from worktreed.system.nameless_files import anonymous_file, inherited_path
from worktreed.tracking import cache_topics, other_spellings
from worktreed.tracking.held_index import HeldIndexes, IndexVersion, index_stamp
from worktreed.tracking.memo import logical_now
from worktreed.tracking.tree_watch import TreeWatch

# The scopes are limited, because git matches each index entry against each of them.
_MAX_SCOPES = 100
_MAX_ENTRIES = 2000
_CONFIG = {"core.splitIndex": "false", "core.untrackedCache": "false"}
# git can read these files from the index or from HEAD, and they affect the entries of other paths.
_RULE_FILES = (".gitattributes", ".gitignore", ".gitmodules")
_BRANCH_LINE = re.compile(r"ref: (refs/[^\0\s]+)\n")
_COMMIT_ID_LINE = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64})\n")
# git prints changes, then conflicts, then untracked files, each in the order of their bytes.
_SECTIONS = _CHANGES, _CONFLICTS, _UNTRACKED = range(3)


class _NeedsFullStatus(Exception):
    """Raised when the status of the scopes cannot be trusted to bring the rest up to date."""


class PartialStatus:
    """Runs partial statuses for one worktree, and keeps the map of its index that they need."""

    def __init__(self, watch: TreeWatch, min_files: int, held: HeldIndexes) -> None:
        self._watch = watch
        self._min_files = min_files
        self._held = held
        self._index_path = f"{watch.location.git_dir}/index"
        self._index: IndexVersion | None = None
        self._mapped_at = self._compared_at = 0
        # This is the version that has replaced `_index`, and the paths in which the two differ.
        self._next: tuple[IndexVersion, set[str]] | None = None
        # This status is known to describe exactly `_index` and the commit that it names. Only such
        # a status can be carried across a change to either.
        self._baseline: Status | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._use(None)

    def _use(self, index: IndexVersion | None) -> None:
        self._held.release(self._index)
        if index:
            index.map.forget_parsed_blocks()
        self._index, self._next, self._baseline = index, None, None

    def can_update(self, began: int) -> bool:
        """Return whether a status read at the logical time `began` may be partially updated."""
        if not (self._index and self._is_supported()):
            return False
        if began < self._watch.last_change_of_rules():
            return False
        if self._next:
            return self._is_current(self._next[0])
        return self._is_current(self._index) and began > self._watch.last_index_change()

    def _is_current(self, index: IndexVersion) -> bool:
        return index.opened_at > self._watch.last_index_change()

    @property
    def needs_index_map(self) -> bool:
        return self._is_supported() and self._mapped_at < self._watch.last_index_change()

    def _is_supported(self) -> bool:
        config, tracked = self._watch.config, self._watch.dirs.tracked
        return (
            config is not None
            and tracked.file_count >= max(self._min_files, 1)
            and not tracked.skips_worktree
            and not config.is_true("core.sparseCheckout")
        )

    async def map_index(self) -> None:
        """Read the whole index. Call this method only while the watch is complete."""
        assert self._watch.config
        began, tracked = logical_now(), self._watch.dirs.tracked
        self._use(None)
        with contextlib.suppress(OSError, UnsupportedIndex), open_regular(self._index_path) as file:
            stamp = index_stamp(os.fstat(file.fileno()))
            index = IndexMap(self._watch.config.get("extensions.objectFormat") or "sha1")
            await index.load(file.fileno())
            self._use(IndexVersion(index, stamp, tracked, began))
        self._mapped_at = began

    def follow_index(self) -> None:
        """Compare a new index with the one that the cached status describes, if that is held."""
        index = self._index
        if not (index and self._baseline) or self._is_current(index):
            return
        if self._compared_at > self._watch.last_index_change():
            return
        self._compared_at = now = logical_now()
        try:
            self._next = self._held.compare(index, self._index_path, now)
        except (OSError, UnsupportedIndex):
            self._use(None)
        else:
            self._watch.offer_tracked(self._next[0].tracked, now)

    def note_read(self, status: Status, began: int, ref_topics: cache_topics.Topics) -> None:
        """Make the cached status the baseline, unless HEAD or the index moved after `began`.

        git may have seen either side of such a move, so no later comparison could be relied on.
        """
        if not self._index or self._closed:
            return
        watch = self._watch
        watch.repo_watch.poll()
        self.follow_index()
        if self._next and self._is_current(self._next[0]):
            self._mapped_at = self._next[0].opened_at
            self._use(self._next[0])
        if not (self._index and self._is_current(self._index)):
            self._use(None)
            return
        self._baseline = None
        head = (*cache_topics.of_head(watch.location), *ref_topics)
        if began > max(watch.last_index_change(), watch.repo_watch.last_change(head)):
            with contextlib.suppress(OSError, UnsupportedIndex):
                self._held.hold(self._index, self._index_path)
                self._baseline = status

    async def status(self, git: Git, before: Status, began: int) -> Status | None:
        """Return `before` brought up to date, or None if a full status is needed.

        `began` is the logical time at which the read of `before` began. Call this method only while
        the watch is complete.
        """
        watch = self._watch
        if not self.can_update(began) or _has_conflicts(before):
            return None
        touched = watch.dirs.touched_since(began)
        if len(touched) > _MAX_SCOPES and len(self._scopes_of(touched)) > _MAX_SCOPES:
            return None
        if _may_have_hard_links(watch.location.require_root(), touched):
            watch.dirs.invalidate_all()
            return None
        try:
            return await self._updated(git, before, began, touched)
        except (_NeedsFullStatus, OSError, UnsupportedIndex, GitFailure, RecursionError):
            return None

    async def _updated(self, git: Git, before: Status, began: int, paths: set[str]) -> Status:
        assert self._index
        watch, started, replaced = self._watch, logical_now(), self._next
        index, is_baseline = self._index, before is self._baseline
        if replaced:
            _require(is_baseline)
            paths = paths | _paths_after_move(before, replaced[1]) | self._racily_modified(before)
            index = replaced[0]
        scopes = self._scopes_of(paths)
        _require(replaced or not _may_affect_a_rename(before, scopes))
        read_part = partial(self._status_of, git, index, scopes)
        read_committed = partial(changed_paths, git, watch.location, before.head or "")
        guess = _guess_head(watch.location) if is_baseline and before.head else None
        if guess and guess != before.head:
            part, committed = await run_both(read_part, partial(read_committed, guess))
        else:
            part, committed = await read_part(), set()
        if (head := part.head) != before.head:
            if not (is_baseline and head and before.head):
                raise _NeedsFullStatus
            if head != guess:
                committed = await read_committed(head)
            wider = self._scopes_of(paths | _paths_after_move(before, committed))
            if wider != scopes:
                scopes, part = wider, await self._status_of(git, index, wider)
        # Check that HEAD, the index and the rules did not change while git ran. Otherwise the
        # result would be a mixture of two states.
        watch.repo_watch.poll()
        _require(part.head == head and self._is_current(index) and self.can_update(began))
        kept, outdated = _split(before.entries, scopes)
        if self._ignores_spelling():
            _require(not other_spellings.any_within(kept, scopes))
            _require(not _split(part.entries, scopes)[0])
        for entry in part.entries:
            bisect.insort(kept, entry, key=_sort_key)
        if replaced or head != before.head:
            refs = (*cache_topics.of_head(watch.location), *cache_topics.REFS)
            _require(started > watch.repo_watch.last_change(refs) and not self._may_pair(kept))
        else:
            _require(_staged(outdated) == _staged(part.entries))
        return replace(part, entries=tuple(kept))

    def _ignores_spelling(self) -> bool:
        assert self._watch.config
        return other_spellings.ignores_spelling(self._watch.config)

    def _require_one_spelling(self, version: IndexVersion, scopes: Collection[str]) -> None:
        root, directories = self._watch.location.require_root(), version.tracked.directories
        _require(not other_spellings.differs_on_disk(root, scopes))
        with version.open(self._index_path) as file:
            fd = file.fileno()
            _require(not other_spellings.differs_in_index(version.map, fd, directories, scopes))

    def _racily_modified(self, before: Status) -> set[str]:
        """Return the modified files that are no older than the old index.

        git reads such a file even if its size and times match its entry. Under a newer index it may
        trust the entry instead, although neither the entry nor the file has changed.
        """
        assert self._index
        root, written_s = self._watch.location.require_root(), self._index.written_ns // 10**9
        return {
            entry.path
            for entry in before.entries
            if entry.unstaged_change == "M"
            and entry.is_tracked_file
            and _modified_s(f"{root}/{entry.path}") >= written_s
        }

    def _may_pair(self, entries: list[StatusEntry]) -> bool:
        """Return whether git might take a staged new file for a rename or a copy of another."""
        config = self._watch.config
        assert config
        letters = {entry.staged_change for entry in entries}
        settings = (config.get(key) or "" for key in ("status.renames", "diff.renames"))
        finds_copies = any(setting.lower().startswith("cop") for setting in settings)
        return "A" in letters and (finds_copies or not letters.isdisjoint("DT"))

    def _scopes_of(self, paths: Iterable[str]) -> set[str]:
        # git lists an untracked directory as one entry. So a directory that only one of the two
        # indexes tracks has to be a scope as a whole.
        now = self._watch.dirs.tracked.directories
        earlier = self._index.tracked.directories if self._index else now

        def scope_of(path: str) -> str:
            untracked = (p for p in path_and_parents(path) if p not in now or p not in earlier)
            return min(untracked, key=len, default=path)

        return outermost({scope_of(path.rstrip("/")) for path in paths})

    async def _status_of(self, git: Git, index: IndexVersion, scopes: Collection[str]) -> Status:
        _require(len(scopes) <= _MAX_SCOPES and ".gitmodules" not in map(str.lower, scopes))
        try:
            if self._ignores_spelling():
                self._require_one_spelling(index, scopes)
            content = self._excerpt(index, scopes)
        finally:
            index.map.forget_parsed_blocks()
        with anonymous_file() as excerpt:
            if excerpt.write(content) != len(content):
                raise UnsupportedIndex
            # git distrusts entries that are as new as the index, so the excerpt keeps its time.
            os.utime(fd := excerpt.fileno(), ns=(index.written_ns, index.written_ns))
            part = await read_status(
                git,
                self._watch.location,
                "--no-renames",
                "--",
                *(f":(literal){scope}" for scope in (MARKER_PATH, *scopes)),
                config=_CONFIG,
                env={"GIT_INDEX_FILE": inherited_path(fd)},
                pass_fds=[fd],
            )
        entries = tuple(entry for entry in part.entries if entry.path != MARKER_PATH)
        _require(len(entries) < len(part.entries))
        return replace(part, entries=entries)

    def _excerpt(self, version: IndexVersion, scopes: Collection[str]) -> bytes:
        index = version.map
        with version.open(self._index_path) as file:

            def entries_with_prefix(prefix: str) -> Iterator[IndexEntry]:
                start = os.fsencode(prefix)
                following = index.starting_at(file.fileno(), start)
                return itertools.takewhile(lambda entry: entry.path.startswith(start), following)

            def entries_at(path: str) -> Iterator[IndexEntry]:
                return itertools.takewhile(
                    lambda e: e.path == os.fsencode(path), entries_with_prefix(path)
                )

            within = (
                e
                for scope in scopes
                for e in itertools.chain(entries_at(scope), entries_with_prefix(f"{scope}/"))
            )
            entries = set(itertools.islice(within, _MAX_ENTRIES))
            if len(entries) == _MAX_ENTRIES or not all(entry.is_plain for entry in entries):
                raise UnsupportedIndex
            # git reads these two files from the index when the working tree lacks them.
            entries.update(entries_at(".gitmodules"))
            ancestors = {
                path for scope in scopes for path in path_and_parents(os.path.dirname(scope))
            }
            for directory in {""} | ancestors:
                entries.update(entries_at(join_relative(directory, ".gitattributes")))
            if not all(entry.is_merged for entry in entries):
                raise UnsupportedIndex
        return index.build_excerpt(entries, set(map(os.fsencode, scopes)))


def _require(condition: object) -> None:
    if not condition:
        raise _NeedsFullStatus


def _guess_head(location: Location) -> str | None:
    """Return the commit that HEAD probably names, so that two git calls can run side by side."""
    text = read_text(f"{location.git_dir}/HEAD") or ""
    if branch := _BRANCH_LINE.fullmatch(text):
        text = read_text(f"{location.common_dir}/{branch[1]}") or ""
    return text[:-1] if _COMMIT_ID_LINE.fullmatch(text) else None


def _modified_s(path: str) -> float:
    try:
        return os.lstat(path).st_mtime_ns // 10**9
    except OSError:
        return math.inf


def _paths_after_move(before: Status, changed: Collection[str]) -> set[str]:
    """Return the paths to ask git about, after these have changed in the index or in HEAD."""
    _require(max(len(changed), len(before.entries)) <= _MAX_ENTRIES)
    _require(not any(os.path.basename(path) in _RULE_FILES for path in changed))
    paths, staged = set(changed), set()
    for entry in before.entries:
        # An intent-to-add file shows as an unstaged addition, rename or copy.
        _require(entry.unstaged_change not in ("A", "R", "C"))
        if entry.origin:
            paths |= {entry.path, entry.origin}
        elif entry.staged_change:
            staged.add(entry.path)
    # A commit changes the staged paths in HEAD. Asking about them at once saves a second status.
    return paths | staged if len(paths | staged) <= _MAX_SCOPES else paths


def _has_conflicts(status: Status) -> bool:
    """Return whether any path is in conflict.

    git can take a deleted file to have been renamed to a conflicted one that resembles it, and then
    does not list the deletion. So any entry may depend on a conflict.
    """
    first = bisect.bisect_left(status.entries, (_CONFLICTS, b""), key=_sort_key)
    return any(entry.is_conflicted for entry in status.entries[first : first + 1])


def _may_affect_a_rename(status: Status, scopes: Collection[str]) -> bool:
    for entry in status.renames_and_intents_to_add():
        # git pairs an intent-to-add file with whichever deleted file resembles it.
        if entry.unstaged_change in ("A", "R", "C"):
            return True
        ends = (entry.path, entry.origin) if entry.origin else ()
        if ends and any(ancestor in scopes for end in ends for ancestor in path_and_parents(end)):
            return True
    return False


def _may_have_hard_links(root: str, touched: set[str]) -> bool:
    """Return whether a changed file may have another hard link.

    A write raises an event only for the link that it went through, so a change under the other name
    would be missed.
    """
    paths = [f"{root}/{path}".rstrip("/") for path in touched]
    folders = {f"{root}/{path[:-1]}" for path in touched if path.endswith("/")}
    for path in paths:
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                return True
            if stat.S_ISDIR(info.st_mode) and path in folders:
                with os.scandir(path) as entries:
                    inside = [entry.path for entry in itertools.islice(entries, _MAX_ENTRIES)]
                paths += inside
                folders.update(inside)
        if len(paths) - len(touched) >= _MAX_ENTRIES:
            return True
    return False


def _sort_key(entry: StatusEntry) -> tuple[int, bytes]:
    section = _UNTRACKED if entry.is_untracked else _CONFLICTS if entry.is_conflicted else _CHANGES
    return section, os.fsencode(entry.path)


def _split(
    entries: tuple[StatusEntry, ...], scopes: Collection[str]
) -> tuple[list[StatusEntry], list[StatusEntry]]:
    """Return the entries that are outside the scopes, and those that are inside."""
    outside, inside = list(entries), []
    for scope, section in itertools.product(map(os.fsencode, scopes), _SECTIONS):
        # The first range covers the path itself, because NUL sorts first. The second covers all
        # beneath it, because `0` is the byte after the slash.
        for low, high in ((scope, scope + b"\0"), (scope + b"/", scope + b"0")):
            start, end = (
                bisect.bisect_left(outside, (section, p), key=_sort_key) for p in (low, high)
            )
            inside += outside[start:end]
            del outside[start:end]
    return outside, inside


def _staged(entries: Collection[StatusEntry]) -> set[tuple[str, str]]:
    return {(entry.staged_change, entry.path) for entry in entries if entry.staged_change}
