"""This module detects names that differ only in case, which some file systems treat as one name.

git stores each branch as a file. On a file system where `Main` and `main` are the same file, any
change to one of those branches also changes the other.
"""

import os
import unicodedata
from collections.abc import Iterable


def ignores_case(common_dir: str) -> bool:
    """Return whether the repository's file system ignores case. This does blocking I/O.

    It tests the file system directly, because `core.ignoreCase` can be wrong in a repository that
    was copied from another file system.
    """
    return os.path.lexists(f"{common_dir}/CoNfIg")


def fold_case(name: str) -> str:
    """Return a form of `name` that is the same for all the spellings that may be one file.

    Besides ignoring case, macOS treats the composed and decomposed forms of an accent as equal.
    """
    return unicodedata.normalize("NFD", name).casefold()


def find_case_conflict(
    name: str, others: Iterable[str], *, whole_names: bool = False
) -> str | None:
    """Return one of `others` that spells `name`, or a folder in `name`, in a different case.

    With `whole_names`, a match of only the folders does not count.
    """
    parts, folded_parts = name.split("/"), fold_case(name).split("/")
    for other in others:
        folded_other = fold_case(other).split("/")
        if folded_other[0] != folded_parts[0] or (whole_names and folded_other != folded_parts):
            continue
        for our_part, their_part in zip(parts, other.split("/"), strict=False):
            if our_part != their_part:
                if fold_case(our_part) == fold_case(their_part):
                    return other
                break
    return None
