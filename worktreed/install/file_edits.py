"""Applies the edits that `install` and `uninstall` make to the user's own files.

There are two kinds of file. One is wholly ours, such as a systemd unit. The other is an agent's
settings file, to which we only add entries. Each edit is recorded in `installs.json` in the state
directory, so that `uninstall` can undo it. Reading and applying edits is blocking I/O.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from worktreed.base.atomic_write import replace_if_unchanged, write_own_file
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.errors import operational_failure
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, to_json
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
BUNDLED_FILES = Path(__file__).parent / "files"


class InstalledFile(Model):
    """What `installs.json` records about one file that an install wrote."""

    # This is what was installed: `service`, or the name of an agent.
    target: str
    # For a settings file, this is the text before our first edit, or None if there was no file.
    original: str | None
    # For a file that is wholly ours, this is the SHA-256 of what we wrote.
    digest: str | None
    # The install created these folders for the file. The deepest comes first.
    made_folders: list[str]


class _StoredRecord(Versioned):
    """The content of `installs.json`."""

    files: dict[str, InstalledFile]


class InstallStep(Model):
    """One thing that `install` or `uninstall` did, or would do, as it is reported to the user."""

    action: Literal["write", "delete", "unchanged", "keep", "run"]
    # This is the file's path or, for the action `run`, the command.
    subject: str
    note: str = ""


@dataclass(frozen=True, slots=True)
class FileEdit:
    """A planned change to one file, on behalf of `target`: the service or an agent."""

    target: str
    path: str
    # This is the file's new text. None deletes the file.
    content: str | None
    is_wholly_ours: bool
    # This is true for an uninstall's edit, after which the file is dropped from the record.
    is_uninstall: bool = False
    # For a settings file, this is the text that `content` was made from, or None if there was no
    # file.
    made_from: str | None = None


def digest_of(content: str) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()


def _replace(path: str, old: str | None, new: str | None) -> None:
    old_bytes, new_bytes = (None if text is None else os.fsencode(text) for text in (old, new))
    replace_if_unchanged(path, old_bytes, new_bytes)


class InstallRecord:
    """The files that installs have written, by path, as stored in `installs.json`."""

    def __init__(self) -> None:
        self._path = f"{state_dir()}/installs.json"
        self.files: dict[str, InstalledFile] = {}
        if (text := read_text(self._path)) is not None:
            try:
                self.files = parse_versioned(self._path, text, _StoredRecord, FORMAT).files
            except ValueError as error:
                raise operational_failure(
                    f"{self._path} is damaged: {error}", "rename or move that file, then try again"
                ) from None

    def paths_of(self, target: str) -> list[str]:
        return [path for path, installed in self.files.items() if installed.target == target]

    def step_for(self, edit: FileEdit) -> InstallStep:
        """Return what `apply` would do with the edit, without changing anything."""
        return self._step_from(read_text(edit.path), edit)

    def _step_from(self, current: str | None, edit: FileEdit) -> InstallStep:
        installed = self.files.get(edit.path)
        if current == edit.content:
            return InstallStep("unchanged", edit.path)
        if (
            edit.is_wholly_ours
            and current is not None
            and not (installed and installed.digest == digest_of(current))
        ):
            return InstallStep("keep", edit.path, "it is not as worktreed wrote it")
        if edit.content is None and os.path.islink(edit.path):
            return InstallStep("keep", edit.path, "it is now a link")
        return InstallStep("delete" if edit.content is None else "write", edit.path)

    def apply(self, edit: FileEdit) -> None:
        """Make the edit and update the record. A file whose step is `keep` is left alone."""
        current = read_text(path := edit.path)
        action = self._step_from(current, edit).action
        # An agent may rewrite its settings at any time, and that change must not be overwritten.
        old = current if edit.is_wholly_ours else edit.made_from
        if edit.is_uninstall:
            if action in ("write", "delete"):
                _replace(path, old, edit.content)
            self._forget(path)
        elif action != "keep" and edit.content is not None:
            missing_folders = [str(folder) for folder in Path(path).parents if not folder.exists()]
            original = None if edit.is_wholly_ours else old
            installed = self.files.setdefault(
                path, InstalledFile(edit.target, original, None, missing_folders)
            )
            # Save the record before the edit, so that there is never an edit that cannot be undone.
            self._save()
            if action == "write":
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _replace(path, old, edit.content)
            installed.digest = digest_of(edit.content) if edit.is_wholly_ours else None
            self._save()

    def _forget(self, path: str) -> None:
        """Drop a file from the record, and remove the folders made for it if they are now empty."""
        if (installed := self.files.pop(path, None)) is None:
            return
        remove_empty_folders(installed.made_folders)
        for folder in installed.made_folders:
            # Hand the folder on to our other files inside it, so that it is removed along with the
            # last of them.
            for other_path, other_file in self.files.items():
                if other_path.startswith(folder + "/") and folder not in other_file.made_folders:
                    other_file.made_folders = sorted(
                        [*other_file.made_folders, folder], reverse=True
                    )
        self._save()

    def _save(self) -> None:
        if not self.files:
            delete_own_file(self._path)
            return
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        # The record is private, because the settings that it remembers may hold secret keys.
        write_own_file(self._path, to_json(_StoredRecord(FORMAT, self.files)).encode(), mode=0o600)
