"""What setup has put in a worktree, so that it replaces only what nobody has edited. Blocks."""

import contextlib
import os
import stat

from worktreed.base.atomic_write import write_own_file
from worktreed.base.paths import read_text
from worktreed.base.wire import to_json
from worktreed.store.formats import NewerFormat, Versioned, parse_versioned

FORMAT = 1
_FILE = "worktreed-assets.json"
FOLDER = "folder"
# In place of a source's stamp, for a file that setup wrote itself.
NO_SOURCE = ""


class _Stored(Versioned):
    # By path: the stamps of the source, and of what was put there, at that time.
    placed: dict[str, tuple[str, str]]


def stamp(path: str, *, follow: bool = False) -> str:
    seen = os.stat(path, follow_symlinks=follow)
    if stat.S_ISLNK(seen.st_mode):
        return link_stamp(os.readlink(path))
    return FOLDER if stat.S_ISDIR(seen.st_mode) else f"{seen.st_size} {seen.st_mtime_ns}"


def link_stamp(target: str) -> str:
    return f"link {target}"


class AssetManifest:
    """One that is damaged or from a newer release counts as empty: then nothing is replaced."""

    def __init__(self, root: str, git_dir: str) -> None:
        self._root, self._file = root, f"{git_dir}/{_FILE}"
        self._placed: dict[str, tuple[str, str]] = {}
        self._writable, self._changed = True, False
        text = read_text(self._file) or ""
        try:
            self._placed = parse_versioned(self._file, text, _Stored, FORMAT).placed
        except NewerFormat:
            self._writable = False
        except ValueError:
            pass

    def is_untouched(self, path: str) -> bool:
        """Whether what is there is what we put there."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return path in self._placed and self._placed[path][1] == stamp(f"{self._root}/{path}")
        return False

    def assets(self) -> list[str]:
        return [path for path, (source, _) in self._placed.items() if source != NO_SOURCE]

    def source_stamp(self, path: str) -> str | None:
        return self._placed[path][0] if path in self._placed else None

    def note(self, path: str, source_stamp: str) -> None:
        self._placed[path] = source_stamp, stamp(f"{self._root}/{path}")
        self._changed = True

    def save(self) -> None:
        if self._writable and self._changed:
            write_own_file(self._file, to_json(_Stored(FORMAT, self._placed)).encode())
