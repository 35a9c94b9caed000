"""Merges trees as `git merge` and `git rebase` do, but outside of every checkout.

The merged trees go into the repository. The commits that only tell git which merge base to use go
into a scratch folder, since git 2.39 has no option for that.

git takes the attributes that choose how a file is merged from the folder that it runs in. Here that
is a scratch folder with the `.gitattributes` files of the tree that is merged into, so the result
does not depend on what any checkout has, or leaves out.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from worktreed.base.atomic_write import create_file
from worktreed.base.tasks import finish_in_thread
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import LONG_TIMEOUT_S, Git, failure_of, split_nul
from worktreed.git.scratch_objects import (
    LooseObjects,
    add_object,
    folders_above,
    hash_name_of,
    write_objects,
)
from worktreed.git.trial_conflicts import SIDE_SUFFIX

# git searches for a merge base from the newest commit down. With a date in the past, it would walk
# through the whole history before it came to a scratch commit.
_SCRATCH_IDENTITY = "a <a> 4102444800 +0000"
_COMMAND_WORD = re.compile(r"""[^\s"';&|<>()=]+""")


@dataclass(frozen=True, slots=True)
class MergedTree:
    """The outcome of a merge. The tree must not be used unless the merge is clean."""

    tree: str
    is_clean: bool
    conflicts: tuple[str, ...] = ()
    # git had to merge the content of these files, so their attributes matter.
    merged_files: tuple[str, ...] = ()


class TreeMerger:
    """Makes the merges of one build, one at a time. `scratch` is deleted after the build."""

    def __init__(self, git: Git, config: Config, location: Location, scratch: str) -> None:
        self.scratch = scratch
        self._git = git
        self._config = config
        self._location = location
        self._objects: LooseObjects = {}
        self._attributes: dict[str, bytes] = {}
        self._folder: str | None = None

    async def apply_change(self, tree: str, old_tree: str, new_tree: str) -> MergedTree:
        """Make to `tree` the change from `old_tree` to `new_tree`, as a cherry-pick does."""
        if tree == old_tree:
            return MergedTree(new_tree, is_clean=True)
        base = self._scratch_commit(old_tree, ())
        ours, theirs = (self._scratch_commit(each, (base,)) for each in (tree, new_tree))
        return await self.merge(ours, theirs, attributes_from=tree)

    def with_ancestors(self, commit: str, tree: str, ancestors: Sequence[str]) -> str:
        """Return a stand-in for `commit` that a merge takes to contain `ancestors` too."""
        return self._scratch_commit(tree, list(dict.fromkeys((commit, *ancestors))))

    async def merge(self, ours: str, theirs: str, *, attributes_from: str) -> MergedTree:
        """Merge two commits, with the attributes of the commit or tree `attributes_from`."""
        merged = await self._run_merge(ours, theirs)
        # Most merges join no file's content, so the attributes are only read once one has.
        if merged.merged_files:
            folders = folders_above(merged.merged_files)
            paths = [".gitattributes", *(f"{folder}/.gitattributes" for folder in folders)]
            found = await self._read_files(attributes_from, paths)
            if any(found.get(path) != self._attributes.get(path) for path in paths):
                kept = {path: text for path, text in self._attributes.items() if path not in paths}
                self._attributes, self._folder = kept | found, None
                merged = await self._run_merge(ours, theirs)
        return merged

    def _scratch_commit(self, tree: str, parents: Sequence[str]) -> str:
        lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        lines += [f"author {_SCRATCH_IDENTITY}", f"committer {_SCRATCH_IDENTITY}", "", ""]
        return add_object(self._objects, "commit", "\n".join(lines).encode(), hash_name_of(tree))

    async def _run_merge(self, ours: str, theirs: str) -> MergedTree:
        folder = await finish_in_thread(self._prepare_scratch)
        quoted = f"{self.scratch}/objects".replace("\\", "\\\\").replace('"', '\\"')
        finished = await self._git.run(
            Location(folder, self._location.git_dir, self._location.common_dir),
            "merge-tree", "--write-tree", "-z", "--name-only", "--messages",
            "--allow-unrelated-histories", ours, theirs,
            env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}, ok=range(256),
            timeout=LONG_TIMEOUT_S,
        )  # fmt: skip
        # git 2.39 can report a file that it could not read or write, and still exit with 0 or 1.
        is_damaged = re.search(rb"^error: .*(object|database)", finished.stderr, re.MULTILINE)
        if finished.status > 1 or not finished.stdout or is_damaged:
            raise failure_of(finished, "merge-tree", str(self._location))
        return _parse_merge(split_nul(finished.stdout), is_clean=finished.status == 0)

    def _prepare_scratch(self) -> str:
        """Write the scratch commits, and return the folder to run git in. This blocks on I/O."""
        os.makedirs(f"{self.scratch}/objects", exist_ok=True)
        write_objects(f"{self.scratch}/objects", self._objects)
        self._objects = {}
        if self._folder is None:
            self._folder = tempfile.mkdtemp(dir=self.scratch)
            for path, content in self._attributes.items():
                os.makedirs(os.path.dirname(file := f"{self._folder}/{path}"), exist_ok=True)
                create_file(file, content, mode=0o600, durable=False)
            self._link_driver_scripts(self._folder)
        return self._folder

    def _link_driver_scripts(self, folder: str) -> None:
        """Let a merge driver find a script that its command names relative to the checkout."""
        for driver in self._config.merge_drivers:
            for word in _COMMAND_WORD.findall(self._config.get(f"merge.{driver}.driver") or ""):
                script, link = f"{self._location}/{word}", f"{folder}/{os.path.normpath(word)}"
                if _stays_inside(word) and os.path.isfile(script) and not os.path.lexists(link):
                    os.makedirs(os.path.dirname(link), exist_ok=True)
                    os.symlink(script, link)

    async def _read_files(self, tree: str, paths: Sequence[str]) -> dict[str, bytes]:
        names = {path: os.fsencode(f"{tree}:{path}") for path in paths if _stays_inside(path)}
        # This is no `read`, because a partial clone may have to fetch the files.
        finished = await self._git.run(
            self._location, "cat-file", "-z", "--batch=%(objecttype) %(objectsize)",
            stdin=b"".join(name + b"\0" for name in names.values()),
        )  # fmt: skip
        found, rest = {}, finished.stdout
        for path, name in names.items():
            if rest.startswith(missing := name + b" missing\n"):
                rest = rest[len(missing) :]
                continue
            header, _, rest = rest.partition(b"\n")
            kind, size = header.split()
            if kind == b"blob":
                found[path] = rest[: int(size)]
            rest = rest[int(size) + 1 :]
        return found


def _stays_inside(path: str) -> bool:
    return not os.path.isabs(path) and ".." not in path.split("/")


def _parse_merge(output: list[str], *, is_clean: bool) -> MergedTree:
    """Parse the tree, the unmerged paths and the messages that `git merge-tree -z` prints."""
    fields = iter(output)
    tree = next(fields)
    conflicts, merged_files = list(iter(lambda: next(fields, ""), "")), []
    for count in fields:
        # Advice on submodules can follow the messages.
        if not count.isdigit():
            break
        paths = [next(fields) for _ in range(int(count))]
        kind, _message = next(fields), next(fields)
        if kind == "Auto-merging":
            merged_files += paths
        elif kind.startswith("CONFLICT") and not conflicts:
            # Some conflicts, such as those of a renamed folder, leave no file unmerged.
            conflicts = paths
    named = dict.fromkeys(SIDE_SUFFIX.sub("", path) for path in conflicts)
    return MergedTree(tree, is_clean, tuple(named), tuple(merged_files))


@contextlib.contextmanager
def tree_merger(git: Git, config: Config, location: Location) -> Iterator[TreeMerger]:
    with tempfile.TemporaryDirectory(prefix=".worktreed-") as scratch:
        yield TreeMerger(git, config, location, scratch)
