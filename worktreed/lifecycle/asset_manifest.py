"""The manifest lists what setup has put in a worktree, so that setup replaces only unedited files.

An asset is a file, folder or link that setup copies or links into a worktree, such as `.env`. For
each one, the manifest holds a stamp: a short string that changes when the file does. The functions
here do blocking I/O, so call them in a thread.
"""

import contextlib
import os
import stat

from worktreed.base.atomic_write import write_own_file
from worktreed.base.paths import read_text
from worktreed.base.wire import to_json
from worktreed.store.formats import NewerFormat, Versioned, parse_versioned

FORMAT = 1
_FILE_NAME = "worktreed-assets.json"
# Every folder has this stamp, whatever it contains.
FOLDER_STAMP = "folder"
# A file that setup generated itself has this value in place of a source's stamp.
NO_SOURCE = ""


class _ManifestFile(Versioned):
    """The content of the manifest's file, which is in the worktree's git directory."""

    # Each path maps to two stamps, both taken when it was placed: the source's and the copy's.
    placed: dict[str, tuple[str, str]]


def stamp(path: str, *, follow: bool = False) -> str:
    """Return the stamp of a path. It is made of a file's size and mtime, or a link's target."""
    file_stat = os.stat(path, follow_symlinks=follow)
    if stat.S_ISLNK(file_stat.st_mode):
        return link_stamp(os.readlink(path))
    return (
        FOLDER_STAMP
        if stat.S_ISDIR(file_stat.st_mode)
        else f"{file_stat.st_size} {file_stat.st_mtime_ns}"
    )


def link_stamp(target: str) -> str:
    return f"link {target}"


class AssetManifest:
    """This class reads and updates the manifest of one worktree.

    A manifest that is damaged or from a newer release counts as empty, so that nothing is replaced.
    """

    def __init__(self, root: str, git_dir: str) -> None:
        self._root, self._file = root, f"{git_dir}/{_FILE_NAME}"
        self._placed: dict[str, tuple[str, str]] = {}
        self._writable, self._changed = True, False
        text = read_text(self._file) or ""
        try:
            self._placed = parse_versioned(self._file, text, _ManifestFile, FORMAT).placed
        except NewerFormat:
            self._writable = False
        except ValueError:
            pass

    def is_untouched(self, path: str) -> bool:
        """Return whether setup placed `path`, and nobody has changed it since."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return path in self._placed and self._placed[path][1] == stamp(f"{self._root}/{path}")
        return False

    def paths(self) -> list[str]:
        """Return every path that setup has placed, including the files that it generated."""
        return list(self._placed)

    def assets(self) -> list[str]:
        return [path for path, (source, _) in self._placed.items() if source != NO_SOURCE]

    def source_stamp(self, path: str) -> str | None:
        return self._placed[path][0] if path in self._placed else None

    def note(self, path: str, source_stamp: str) -> None:
        """Record that setup has just placed `path`. The record is kept only after `save`."""
        self._placed[path] = source_stamp, stamp(f"{self._root}/{path}")
        self._changed = True

    def save(self) -> None:
        if self._writable and self._changed:
            write_own_file(self._file, to_json(_ManifestFile(FORMAT, self._placed)).encode())
