"""This module keeps objects safe from `git gc`, in packs that have a `.keep` file.

Refs could do that, but `git push --mirror` would publish them. Two kinds of object are kept, and
both stay readable by plain git:

- The commits that a landing, a sync or an undo replaces, for `worktreed.trashDays`.
- The base's unpushed history, for as long as a trash entry may need it.

`git gc` leaves the objects of such a pack out of the packs that it writes. So keeping an object
that a branch has takes no space for long, but the pack may come to hold its only copy. Releasing a
pack therefore deletes only the `.keep` file, and git decides which of the objects can go.

Hold the repository's lock while calling any function here. The plain functions do blocking I/O.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from worktreed.base.atomic_write import content_of, replace_if_unchanged, sync_to_disk
from worktreed.base.clock_jumps import ClockSetting, clock_setting
from worktreed.base.deleting import delete_own_folder, move_without_replacing
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.pack_index import read_pack_index
from worktreed.git.runner import LONG_TIMEOUT_S, join_lines
from worktreed.lifecycle.change_context import ChangeContext

_LABEL = b"worktreed keeps this pack for `worktreectl undo`\n"
# Every run of git opens each pack, so past this number the small packs of each day are merged.
_MAX_SMALL_PACKS, _MAX_SMALL_PACK_BYTES = 24, 4 << 20
_DAY_S = 86400


class _KeepNote(Model):
    """What follows the label in a `.keep` file of ours, and says how long the pack is needed."""

    clock: ClockSetting
    # The pack has commits that were replaced at this time, or this is 0.
    replaced_at: float = 0
    # The trash entries with keys up to this one may need the pack.
    trash_key: int = 0

    @property
    def corrected_replaced_at(self) -> float:
        return self.replaced_at and self.replaced_at + self.clock.jump_since()


async def keep_commits(change: ChangeContext, revisions: Collection[str]) -> None:
    """Keep the objects of `revisions`: commit ids, each with `^` if its history is left out."""
    await _write_pack(change, revisions, _KeepNote(clock_setting(), time.time()), "--revs")
    try:
        for packs in await finish_in_thread(_packs_to_merge, change):
            await _merge(change, packs)
    except (Failure, OSError) as error:
        change.warn(f"the packs of replaced commits could not be merged: {describe(error)}")


async def keep_for_trash(change: ChangeContext, objects: Collection[str], key: str) -> None:
    """Keep these objects for as long as the trash entry `key` exists."""
    await _write_pack(change, objects, _KeepNote(clock_setting(), trash_key=int(key)))


def reuse_for_trash(change: ChangeContext, objects: Iterable[str], key: str) -> set[str]:
    """Return those objects that are kept for other trash entries, and keep them for `key` too."""
    wanted, found = set(objects), set[str]()
    for pack, note in _kept_packs(change).items():
        if note.trash_key and os.path.exists(f"{pack}.pack"):
            with contextlib.suppress(FileNotFoundError, ValueError):
                if shared := wanted.intersection(_objects_in(pack)) - found:
                    _write_note(change, pack, _KeepNote(clock_setting(), trash_key=int(key)))
                    found |= shared
    return found


def release_packs(change: ChangeContext, cutoff: float | None) -> None:
    """Let git have the packs that the trash does not need, if they were kept before `cutoff`.

    Without a cutoff, every pack of replaced commits stays.
    """
    if not (packs := _kept_packs(change)):
        return
    oldest_key = min(map(int, change.trash.keys()), default=None)
    for pack, note in packs.items():
        is_for_trash = oldest_key is not None and oldest_key <= note.trash_key
        is_recent = note.replaced_at and (cutoff is None or note.corrected_replaced_at >= cutoff)
        if not (is_for_trash or is_recent):
            _release(pack)


def _release(pack: str) -> None:
    if _parse_note(content := content_of(f"{pack}.keep")):
        replace_if_unchanged(f"{pack}.keep", content, None)


async def _write_pack(
    change: ChangeContext, lines: Collection[str], note: _KeepNote, *options: str
) -> str | None:
    """Pack what `lines` name. Return the pack's path without its extension, or None if empty."""
    staging = f"{change.journal.store.directory}/new-pack"
    await finish_in_thread(_make_empty_folder, staging)
    # Without the search for deltas, packing takes little more time than copying.
    packed = await change.git.run(
        change.repo_location, "pack-objects", "--quiet", "--non-empty", "--window=0",
        "--index-version=2", "--missing=allow-promisor", *options, f"{staging}/pack",
        stdin=join_lines(lines),
        config={"pack.packSizeLimit": "0"}, timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    pack = f"{_pack_folder(change)}/pack-{packed.text}" if packed.text else None
    await finish_in_thread(_install, change, staging, pack, note)
    return pack


def _make_empty_folder(staging: str) -> None:
    delete_own_folder(staging)
    os.makedirs(staging)


def _install(change: ChangeContext, staging: str, pack: str | None, note: _KeepNote) -> None:
    """Move a staged pack into the repository, after the `.keep` file that protects it there."""
    if pack:
        _write_note(change, pack, note)
        # git finds a pack by its index, so that goes last. A pack of the same name is the same.
        for file in (f"{pack}.pack", f"{pack}.idx"):
            with contextlib.suppress(FileExistsError):
                move_without_replacing(f"{staging}/{os.path.basename(file)}", file)
    delete_own_folder(staging)


def _write_note(change: ChangeContext, pack: str, note: _KeepNote) -> None:
    """Keep the pack for as long as `note` or its present note says. Leave another's `.keep` be."""
    content = content_of(f"{pack}.keep")
    if old := _parse_note(content):
        replaced_at = max(note.replaced_at, old.corrected_replaced_at)
        note = _KeepNote(note.clock, replaced_at, max(note.trash_key, old.trash_key))
    if old or content is None:
        new = _LABEL + to_json(note).encode() + b"\n"
        replace_if_unchanged(f"{pack}.keep", content, new, umask=change.git.umask, durable=False)


def _packs_to_merge(change: ChangeContext) -> list[dict[str, _KeepNote]]:
    by_day = defaultdict[float, dict[str, _KeepNote]](dict)
    for pack, note in _kept_packs(change).items():
        is_whole = os.path.exists(f"{pack}.idx") and os.path.exists(f"{pack}.pack")
        is_small = is_whole and os.path.getsize(f"{pack}.pack") < _MAX_SMALL_PACK_BYTES
        if is_small and not note.trash_key:
            by_day[note.corrected_replaced_at // _DAY_S][pack] = note
    if sum(map(len, by_day.values())) <= _MAX_SMALL_PACKS:
        return []
    return [packs for packs in by_day.values() if len(packs) > 1]


async def _merge(change: ChangeContext, packs: dict[str, _KeepNote]) -> None:
    objects = await finish_in_thread(lambda: {id for pack in packs for id in _objects_in(pack)})
    note = _KeepNote(clock_setting(), max(each.corrected_replaced_at for each in packs.values()))
    if merged := await _write_pack(change, sorted(objects), note):
        await finish_in_thread(_delete_merged, [pack for pack in packs if pack != merged], merged)


def _delete_merged(packs: Sequence[str], merged: str) -> None:
    """Delete the packs whose every object is in the pack `merged`, as `git repack -d` would."""
    folder, safe = os.path.dirname(merged), set(_objects_in(merged))
    for path in (f"{merged}.pack", f"{merged}.idx", folder):
        sync_to_disk(path)
    # A multi-pack index names the packs, and only git can take one out of it.
    is_indexed = any(name.startswith("multi-pack-index") for name in names_in(folder))
    for pack in packs:
        if safe.issuperset(_objects_in(pack)):
            for extension in () if is_indexed else ("idx", "pack"):
                os.unlink(f"{pack}.{extension}")
            _release(pack)


def _objects_in(pack: str) -> list[str]:
    # A pack is named for its checksum, which is as long as the id of an object.
    return read_pack_index(f"{pack}.idx", id_length=len(pack.rpartition("-")[2]))


def _pack_folder(change: ChangeContext) -> str:
    return f"{change.repo_location.common_dir}/objects/pack"


def _kept_packs(change: ChangeContext) -> dict[str, _KeepNote]:
    """Return the note of each pack that we keep, by the pack's path without its extension."""
    folder = _pack_folder(change)
    files = [f"{folder}/{name}" for name in names_in(folder) if name.startswith("pack-")]
    notes = ((file, _parse_note(content_of(file))) for file in files if file.endswith(".keep"))
    return {file.removesuffix(".keep"): note for file, note in notes if note}


def _parse_note(content: bytes | None) -> _KeepNote | None:
    if content and content.startswith(_LABEL):
        with contextlib.suppress(ValueError):
            return from_json(content.removeprefix(_LABEL), _KeepNote)
    return None
