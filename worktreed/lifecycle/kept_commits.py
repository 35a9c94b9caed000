"""This module keeps the commits that a landing, a sync or an undo replaces safe from `git gc`.

Refs could do that, but `git push --mirror` would publish them. So the commits go into a pack in the
repository that has a `.keep` file, which git never deletes. They stay readable by plain git.

`git gc` leaves the objects of such a pack out of the packs that it writes, so the pack may come to
hold the only copy of an object that a branch needs. Expiry therefore deletes only the `.keep` file,
and leaves it to git to decide which of the objects can go.
"""

import contextlib
import os
import time
from collections.abc import Collection

from worktreed.base.atomic_write import content_of, replace_if_unchanged
from worktreed.base.clock_jumps import ClockSetting, clock_setting
from worktreed.base.deleting import delete_own_folder, move_without_replacing
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.runner import LONG_TIMEOUT_S
from worktreed.lifecycle.change_context import ChangeContext

_LABEL = b"worktreed keeps these replaced commits for worktreed.trashDays\n"
_STAGING_PREFIX = "new-pack-"


class _KeepNote(Model):
    """What follows the label in a `.keep` file of ours."""

    kept_at: int
    clock: ClockSetting


async def keep_commits(change: ChangeContext, revisions: Collection[str]) -> None:
    """Keep the objects of `revisions`, which are commit ids, each with `^` if it is to be left out.

    The caller holds the repository's lock.
    """
    note = _KeepNote(int(time.time()), clock_setting())
    await _write_kept_pack(change, "--revs", revisions, note)


async def _write_kept_pack(
    change: ChangeContext, option: str, lines: Collection[str], note: _KeepNote
) -> str | None:
    """Pack what `lines` name, and return the pack's name, or None if there was nothing to pack."""
    staging = f"{change.log.directory}/{_STAGING_PREFIX}{os.urandom(6).hex()}"
    os.makedirs(staging)
    # Without the search for deltas, the time does not depend on the content of the files.
    packed = await change.git.run(
        change.repo_location, "pack-objects", "--quiet", "--non-empty", "--window=0",
        "--missing=allow-promisor", option, f"{staging}/pack",
        stdin="".join(f"{line}\n" for line in lines).encode(),
        config={"pack.packSizeLimit": "0"}, timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    name = f"pack-{packed.text}" if packed.text else None
    await finish_in_thread(_install, change, staging, name, note)
    return name


def _install(change: ChangeContext, staging: str, name: str | None, note: _KeepNote) -> None:
    """Move a staged pack into the repository, after the `.keep` file that protects it there."""
    if name:
        pack = f"{_pack_folder(change)}/{name}"
        old = content_of(f"{pack}.keep")
        if old is None or old.startswith(_LABEL):
            new = _LABEL + to_json(note).encode() + b"\n"
            replace_if_unchanged(f"{pack}.keep", old, new, umask=change.git.umask, durable=False)
        # git finds a pack by its index, so that goes last. A pack of the same name is the same.
        for extension in ("pack", "idx"):
            with contextlib.suppress(FileExistsError):
                move_without_replacing(f"{staging}/{name}.{extension}", f"{pack}.{extension}")
    delete_own_folder(staging)


def release_expired(change: ChangeContext, cutoff: float) -> None:
    """Let git have the packs that were kept before `cutoff`. This does blocking I/O.

    The caller holds the repository's lock.
    """
    for name, (note, content) in _kept_packs(change).items():
        if note.kept_at + note.clock.jump_since() < cutoff:
            replace_if_unchanged(f"{_pack_folder(change)}/{name}.keep", content, None)


def _pack_folder(change: ChangeContext) -> str:
    return f"{change.repo_location.common_dir}/objects/pack"


def _kept_packs(change: ChangeContext) -> dict[str, tuple[_KeepNote, bytes]]:
    """Return the note and the whole content of each `.keep` file of ours, by its pack's name."""
    found, folder = {}, _pack_folder(change)
    for file in names_in(folder):
        content = content_of(f"{folder}/{file}") if file.endswith(".keep") else None
        if content and content.startswith(_LABEL):
            with contextlib.suppress(ValueError):
                note = from_json(content.removeprefix(_LABEL), _KeepNote)
                found[file.removesuffix(".keep")] = note, content
    return found
