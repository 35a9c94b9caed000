"""Writes a small index, and trees and commits, into a scratch folder.

git's own commands for this load or rewrite the whole index. These functions cost only as much as
the paths that they are given, whatever the size of the repository. Those that write do blocking
I/O, so call them in a thread.
"""

import hashlib
import os
import struct
import threading
import zlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from worktreed.base.atomic_write import write_own_file
from worktreed.git.location import Location
from worktreed.git.runner import MAX_PATHSPECS, Git, split_nul

FILE_MODE, FOLDER_MODE = 0o100644, 0o40000
# These settings keep git from touching anything but the scratch index that it is given.
SCRATCH_INDEX_CONFIG = {
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.untrackedCache": "false",
    "core.safecrlf": "false",
    "core.hooksPath": os.devnull,
    "core.looseCompression": "1",
}
_ASSUME_UNCHANGED, _MAX_NAME_LENGTH = 0x8000, 0xFFF
COMMIT_TEMPLATE = "tree {}\nparent {}\nauthor a <a> 0 +0000\ncommitter a <a> 0 +0000\n\n"
# Two sides of a trial merge often share an object, and `write_own_file` allows only one writer.
_object_writing = threading.Lock()


class TreeEntry(NamedTuple):
    """What a tree or an index holds at one path."""

    mode: int
    object_id: str


# This maps each changed path to what it now holds, or to None if it has been deleted.
Changes = Mapping[str, TreeEntry | None]
# This maps the ids of objects to the content of their files.
LooseObjects = dict[str, bytes]


def hash_name_of(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"


def empty_object_id(kind: str, hash_name: str) -> str:
    """Return the id of the empty blob or the empty tree."""
    return hashlib.new(hash_name, f"{kind} 0\0".encode()).hexdigest()


def folders_above(paths: Iterable[str]) -> set[str]:
    """Return every folder that holds one of the paths, at any depth, except for the root."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def write_index(file: str, entries: Changes, on_disk: Container[str], hash_name: str) -> None:
    """Write an index that makes git read the paths in `on_disk` from the working tree.

    No entry has a size or a time, so each looks modified. The other paths are marked as assumed to
    be unchanged, so git takes their content from the entry's object.
    """
    records = []
    for path, entry in entries.items():
        if entry:
            name = os.fsencode(path)
            flags = min(len(name), _MAX_NAME_LENGTH) | (0 if path in on_disk else _ASSUME_UNCHANGED)
            fields = struct.pack(">24xI12x", entry.mode) + bytes.fromhex(entry.object_id)
            record = fields + flags.to_bytes(2) + name
            records.append((name, record + bytes(8 - len(record) % 8)))
    body = struct.pack(">4sII", b"DIRC", 2, len(records))
    body += b"".join(record for _, record in sorted(records))
    write_own_file(file, body + hashlib.new(hash_name, body).digest(), durable=False)


async def list_folders(
    git: Git, repo_location: Location, commit: str, folders: Collection[str] | None
) -> dict[str, TreeEntry]:
    """Return at least the entries of the commit's root and of `folders`, or all if that is None."""
    if folders is None or len(folders) > MAX_PATHSPECS:
        arguments = ["-r", commit]
    else:
        arguments = [commit, "--", ".", *(f":(literal){folder}/" for folder in folders)]
    listed = await git.read(repo_location, "ls-tree", "-z", "-t", "--full-tree", *arguments)
    entries = {}
    for record in split_nul(listed.stdout):
        fields, _, path = record.partition("\t")
        mode, _kind, object_id = fields.split(" ")
        entries[path] = TreeEntry(int(mode, 8), object_id)
    return entries


def build_commit(
    objects: LooseObjects, listed: Mapping[str, TreeEntry], changes: Changes, parent: str
) -> str:
    """Add to `objects` a commit of a tree with `changes` made to it, and return its id.

    `listed` has the tree's entries in the root and in every folder above a changed path.
    """
    hash_name, folders = hash_name_of(parent), folders_above(changes)
    children = defaultdict[str, dict[str, TreeEntry]](dict)
    for path, entry in {**listed, **changes}.items():
        folder, _, name = path.rpartition("/")
        if entry and not (path in folders and entry.mode == FOLDER_MODE):
            children[folder][name] = entry

    def add_tree(entries: dict[str, TreeEntry]) -> str:
        # git sorts a folder as if its name ended in a slash.
        names = sorted(
            entries, key=lambda name: os.fsencode(name + "/" * (entries[name].mode == FOLDER_MODE))
        )
        content = b"".join(
            os.fsencode(f"{entries[name].mode:o} {name}\0") + bytes.fromhex(entries[name].object_id)
            for name in names
        )
        return add_object(objects, "tree", content, hash_name)

    for path in sorted(folders, key=len, reverse=True):
        folder, _, name = path.rpartition("/")
        # A file that has replaced a folder wins over whatever is left of that folder.
        if children[path] and not changes.get(path):
            children[folder][name] = TreeEntry(FOLDER_MODE, add_tree(children[path]))
    content = COMMIT_TEMPLATE.format(add_tree(children[""]), parent)
    return add_object(objects, "commit", content.encode(), hash_name)


def add_object(objects: LooseObjects, kind: str, content: bytes, hash_name: str) -> str:
    """Add an object to `objects`, and return its id."""
    data = f"{kind} {len(content)}\0".encode() + content
    object_id = hashlib.new(hash_name, data).hexdigest()
    objects[object_id] = zlib.compress(data, 1)
    return object_id


def object_file(folder: str, object_id: str) -> str:
    return f"{folder}/{object_id[:2]}/{object_id[2:]}"


def write_objects(folder: str, objects: LooseObjects) -> None:
    with _object_writing:
        for object_id, content in objects.items():
            if not os.path.exists(file := object_file(folder, object_id)):
                os.makedirs(os.path.dirname(file), exist_ok=True)
                write_own_file(file, content, durable=False)
