"""Changes the scratch repository at random, in the ways that editors, builds and git do."""

import contextlib
import os
import random
import shutil

from worktreed.cli.self_test.scratch import Scratch

UPSTREAM = "upstream"
_FOLDERS = ("", "src/", "src/deep/er/", "with space/", "build/")
# The accents are composed in one name and decomposed in the other. macOS reports them in its way.
_NAMES = ("a.txt", "Mixed.Case", "trace.log", "caf\u00e9", "nai\u0308ve")
_PATHS = tuple(folder + name for folder in _FOLDERS for name in _NAMES)
_IGNORE_RULES = ("build/\n", "build/\n*.log\n", "*.log\ndeep/\n")
_GIT_COMMANDS = (
    ("add", "--all"),
    ("reset", "--quiet"),
    ("reset", "--quiet", "--hard"),
    ("clean", "--quiet", "--force", "-d"),
    ("branch", "--force", UPSTREAM, "HEAD"),
    ("pack-refs", "--all"),
)


def write_file(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)


def make_repository(scratch: Scratch) -> None:
    """Commit some files on a branch that has an upstream, so that it can be ahead or behind."""
    scratch.git("init", "--quiet", "--initial-branch=main")
    write_file(f"{scratch.repo}/.gitignore", _IGNORE_RULES[0].encode())
    for path in _PATHS[::2]:
        write_file(f"{scratch.repo}/{path}", b"first\n")
    scratch.git("add", "--all")
    scratch.git("commit", "--quiet", "--message=first")
    scratch.git("branch", UPSTREAM)
    scratch.git("branch", "--quiet", f"--set-upstream-to={UPSTREAM}")


class RandomEdits:
    """A series of edits that depends only on the seed. Each edit returns its description."""

    def __init__(self, scratch: Scratch, seed: int) -> None:
        self._scratch = scratch
        self._random = random.Random(seed)
        self._count = 0

    def make_one(self) -> str:
        weights = {
            self._write: 6,
            self._save_by_rename: 2,
            self._delete: 2,
            self._rename: 2,
            self._change_case: 1,
            self._move_folder: 1,
            self._change_ignore_rules: 1,
            self._commit: 2,
            self._run_git: 4,
        }
        (edit,) = self._random.choices(list(weights), list(weights.values()))
        self._count += 1
        return edit()

    def _full(self, path: str) -> str:
        return f"{self._scratch.repo}/{path}"

    def _content(self) -> bytes:
        # Each version has another size. git may itself miss an edit that keeps the size and the
        # time, and the two answers could then differ through no fault of the cache.
        return b"edit\n" * (self._count + 1)

    def _existing_file(self) -> str:
        if existing := [path for path in _PATHS if os.path.isfile(self._full(path))]:
            return self._random.choice(existing)
        write_file(self._full(_PATHS[0]), self._content())
        return _PATHS[0]

    def _write(self) -> str:
        write_file(self._full(path := self._random.choice(_PATHS)), self._content())
        return f"write {path}"

    def _save_by_rename(self) -> str:
        path = self._existing_file()
        write_file(self._full(f"{path}.tmp"), self._content())
        os.replace(self._full(f"{path}.tmp"), self._full(path))
        return f"save {path} by rename"

    def _delete(self) -> str:
        os.unlink(self._full(path := self._existing_file()))
        return f"delete {path}"

    def _rename(self) -> str:
        old, new = self._existing_file(), self._random.choice(_PATHS)
        os.makedirs(os.path.dirname(self._full(new)), exist_ok=True)
        os.replace(self._full(old), self._full(new))
        return f"rename {old} to {new}"

    def _change_case(self) -> str:
        folder, name = os.path.split(old := self._existing_file())
        new = os.path.join(folder, name.swapcase())
        os.replace(self._full(old), self._full(new))
        return f"rename {old} to {new}"

    def _move_folder(self) -> str:
        old, new = self._random.sample(["src", "with space", "build"], 2)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._full(new))
        with contextlib.suppress(FileNotFoundError):
            os.replace(self._full(old), self._full(new))
        return f"replace the folder {new} with {old}"

    def _change_ignore_rules(self) -> str:
        rules = self._random.choice(_IGNORE_RULES)
        write_file(self._full(".gitignore"), rules.encode() + b"#" + self._content())
        return f"ignore {' '.join(rules.split())}"

    def _commit(self) -> str:
        self._scratch.git("add", "--all")
        self._scratch.git("commit", "--quiet", "--allow-empty", "--message=edit")
        return "commit everything"

    def _run_git(self) -> str:
        self._scratch.git(*(args := self._random.choice(_GIT_COMMANDS)))
        return f"git {' '.join(args)}"
