"""Parses the index's tree cache, which holds the id of each directory's tree where it is known."""

import re
from typing import NamedTuple

# A node starts with a name, the number of entries that it covers or -1, and the number of its
# subdirectories. The id of its tree follows, unless the number of entries is -1.
_NODE = re.compile(rb"([^\0]*)\0(-1|[0-9]+) ([0-9]{1,7})\n")


class TreeNode(NamedTuple):
    """One directory of the tree cache. `tree` is empty if the index does not know the id."""

    name: bytes = b""
    tree: bytes = b""
    # This is the number of bytes that the node and all its descendants take in the file.
    size: int = 0
    children: tuple["TreeNode", ...] = ()


_UNKNOWN = TreeNode(), 0


def parse_tree_cache(data: bytes, hash_bytes: int, old: TreeNode, old_data: bytes) -> TreeNode:
    """Return the root of the tree cache in `data`, or raise ValueError if it is malformed.

    `old` was parsed from `old_data`. A directory whose bytes are the same in both is not parsed
    again, which is nearly all of them after a commit.
    """

    def parse(at: int, earlier: TreeNode, earlier_end: int) -> TreeNode:
        """Parse the node at `at`. `earlier` is the same directory, and ends there in `old_data`."""
        if not (found := _NODE.match(data, at)):
            raise ValueError("malformed tree cache")
        end = found.end() + (0 if found[2] == b"-1" else hash_bytes)
        tree, children, known = data[found.end() : end], [], {}
        for child in reversed(earlier.children):
            known[child.name] = child, earlier_end
            earlier_end -= child.size
        for _ in range(int(found[3])):
            child, old_end = known.get(data[end : data.index(0, end)], _UNKNOWN)
            if not (child.size and data.startswith(old_data[old_end - child.size : old_end], end)):
                child = parse(end, child, old_end)
            children.append(child)
            end += child.size
        return TreeNode(found[1], tree, end - at, tuple(children))

    return parse(0, old, old.size)
