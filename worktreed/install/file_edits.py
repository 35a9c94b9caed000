"""Changes to the user's own files, and the record that lets them be taken back. Blocks."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from worktreed.base.atomic_write import replace_if_unchanged, write_own_file
from worktreed.base.deleting import delete_own_file, remove_empty_folders
from worktreed.base.errors import operational
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, to_json
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
FILES = Path(__file__).parent / "files"


class InstalledFile(Model):
    target: str
    # Of a settings file: what it held before our first edit, or None if it did not exist.
    original: str | None
    # Of a file that is wholly ours: what we wrote.
    digest: str | None
    # Deepest first.
    made_folders: list[str]


class _Stored(Versioned):
    files: dict[str, InstalledFile]


class InstallStep(Model):
    action: Literal["write", "delete", "unchanged", "keep", "run"]
    # A path or a command.
    subject: str
    note: str = ""


@dataclass(frozen=True, slots=True)
class FileEdit:
    target: str
    path: str
    # None deletes it.
    content: str | None
    is_wholly_ours: bool
    # Whether it ends our having to do with that file.
    is_last: bool = False
    # Of a settings file: the text that `content` was made from, or None if there was no file.
    made_from: str | None = None


def digest_of(content: str) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()


def _replace(path: str, old: str | None, new: str | None) -> None:
    old_bytes, new_bytes = (None if text is None else os.fsencode(text) for text in (old, new))
    replace_if_unchanged(path, old_bytes, new_bytes)


class InstallRecord:
    def __init__(self) -> None:
        self._path = f"{state_dir()}/installs.json"
        self.files: dict[str, InstalledFile] = {}
        if (text := read_text(self._path)) is not None:
            try:
                self.files = parse_versioned(self._path, text, _Stored, FORMAT).files
            except ValueError as error:
                raise operational(f"{self._path} is damaged: {error}", "move it aside") from None

    def paths_of(self, target: str) -> list[str]:
        return [path for path, touched in self.files.items() if touched.target == target]

    def step_for(self, edit: FileEdit) -> InstallStep:
        return self._step_from(read_text(edit.path), edit)

    def _step_from(self, now: str | None, edit: FileEdit) -> InstallStep:
        known = self.files.get(edit.path)
        if now == edit.content:
            return InstallStep("unchanged", edit.path)
        if (
            edit.is_wholly_ours
            and now is not None
            and not (known and known.digest == digest_of(now))
        ):
            return InstallStep("keep", edit.path, "it is not as worktreed wrote it")
        if edit.content is None and os.path.islink(edit.path):
            return InstallStep("keep", edit.path, "it is now a link")
        return InstallStep("delete" if edit.content is None else "write", edit.path)

    def apply(self, edit: FileEdit) -> None:
        now = read_text(path := edit.path)
        action = self._step_from(now, edit).action
        # An agent may rewrite its settings at any time, and that change must not be overwritten.
        old = now if edit.is_wholly_ours else edit.made_from
        if edit.is_last:
            if action in ("write", "delete"):
                _replace(path, old, edit.content)
            self._forget(path)
        elif action != "keep" and edit.content is not None:
            missing = [str(folder) for folder in Path(path).parents if not folder.exists()]
            original = None if edit.is_wholly_ours else old
            touched = self.files.setdefault(
                path, InstalledFile(edit.target, original, None, missing)
            )
            # Noted first, so that there is never an edit without its way back.
            self._save()
            if action == "write":
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _replace(path, old, edit.content)
            touched.digest = digest_of(edit.content) if edit.is_wholly_ours else None
            self._save()

    def _forget(self, path: str) -> None:
        if (touched := self.files.pop(path, None)) is None:
            return
        remove_empty_folders(touched.made_folders)
        for folder in touched.made_folders:
            # Whichever of our files leaves it last takes it away.
            for other, theirs in self.files.items():
                if other.startswith(folder + "/") and folder not in theirs.made_folders:
                    theirs.made_folders = sorted([*theirs.made_folders, folder], reverse=True)
        self._save()

    def _save(self) -> None:
        if not self.files:
            delete_own_file(self._path)
            return
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        # Private: the settings that it remembers may hold keys.
        write_own_file(self._path, to_json(_Stored(FORMAT, self.files)).encode(), mode=0o600)
