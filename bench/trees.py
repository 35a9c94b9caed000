"""The repositories that are measured. Each is made on first use, and handed back as it was."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.rig import Rig

_FILES_PER_FOLDER = 20
_FOLDERS_PER_PARENT = 50
_LINUX_SOURCE = "linux-source-*.tar.xz"


@dataclass(frozen=True)
class Tree:
    name: str
    path: Path
    files: list[str]

    def __str__(self) -> str:
        return self.name


def file_name(number: int) -> str:
    folder = number // _FILES_PER_FOLDER
    return f"d{folder // _FOLDERS_PER_PARENT}/d{folder % _FOLDERS_PER_PARENT}/f{number}.txt"


def _made(rig: Rig, name: str, fill: Callable[[Path], None]) -> Path:
    repo = rig.trees / name
    if not (ready := repo / ".git/ready").exists():
        shutil.rmtree(repo, ignore_errors=True)
        rig.run(rig.root, "git", "init", "-q", "-b", "main", repo)
        fill(repo)
        rig.run(repo, "git", "tag", "start")
        rig.refresh_index(repo)
        ready.touch()
    return repo


def _fill(rig: Rig, repo: Path, files: int, name: Callable[[int], str] = file_name) -> None:
    stream = [b"commit refs/heads/main\ncommitter Bench <bench@example.com> now\ndata 0\n"]
    for number in range(files):
        content = b"line of file %d\n" % number * 20
        path = name(number).encode()
        stream.append(b"M 644 inline %s\ndata %d\n%s" % (path, len(content), content))
    rig.run(repo, "git", "fast-import", "--quiet", "--date-format=now", stdin=b"".join(stream))
    rig.run(repo, "git", "reset", "-q", "--hard")


def generated(rig: Rig, files: int, copy: str = "repo") -> Tree:
    """Return a repository of distinct small files, twenty to a folder."""
    path = _made(rig, f"{copy}-{files}", lambda repo: _fill(rig, repo, files))
    return Tree(f"{files:,} files", path, list(map(file_name, range(files))))


def with_sources(rig: Rig, files: int) -> Tree:
    """Return a repository whose files all match `src/*/*`."""

    def name(number: int) -> str:
        return f"src/d{number % 100}/f{number}.txt"

    path = _made(rig, f"sources-{files}", lambda repo: _fill(rig, repo, files, name))
    return Tree(f"{files:,} files", path, list(map(name, range(files))))


def linux(rig: Rig) -> Tree:
    def fill(repo: Path) -> None:
        if not (archives := sorted(Path("/usr/src").glob(_LINUX_SOURCE))):
            sys.exit(f"no /usr/src/{_LINUX_SOURCE}: install linux-source, or give --no-linux")
        rig.run(repo, "tar", "--strip-components=1", "--no-same-owner", "-xf", archives[-1])
        # Debian's last rules ignore everything but its packaging.
        rules = (repo / ".gitignore").read_text()
        (repo / ".gitignore").write_text(rules.replace("\n/*\n", "\n"))
        rig.run(repo, "git", "-c", "core.compression=1", "add", "-f", ".")
        rig.run(repo, "git", "commit", "-qm", "Linux")

    path = _made(rig, "linux", fill)
    return Tree("Linux", path, rig.run(path, "git", "ls-files", "*.c").decode().split("\n")[:-1])


def with_worktrees(rig: Rig, worktrees: int, files: int) -> list[Path]:
    """Return the checkouts, the main one first. The others have a commit, every fifth an edit."""
    name = f"many{worktrees}-{files}"
    paths = [rig.trees / name / f".claude/worktrees/w{n}" for n in range(1, worktrees)]

    def fill(repo: Path) -> None:
        _fill(rig, repo, files)
        (repo / ".git/info/exclude").write_text(".claude/\n")
        for number, path in enumerate(paths):
            rig.run(repo, "git", "worktree", "add", "-q", path)
            (path / f"work-{number}").write_text("work\n")
            rig.run(path, "git", "add", f"work-{number}")
            rig.run(path, "git", "commit", "-qm", f"Work {number}")
            if number % 5 == 0:
                (path / f"work-{number}").write_text("more work\n")
        rig.refresh_index(*paths)

    return [_made(rig, name, fill), *paths]


@contextlib.contextmanager
def borrowed(rig: Rig, tree: Tree) -> Iterator[Path]:
    try:
        yield tree.path
    finally:
        rig.run(tree.path, "git", "checkout", "-qf", "-B", "main", "start")
        rig.run(tree.path, "git", "clean", "-qfdx")
        rig.refresh_index(tree.path)
