"""This module detects names that differ only in case, which some file systems treat as one name.

git stores each branch as a file. On a file system where `Main` and `main` are the same file, any
change to one of those branches also changes the other.
"""

from collections.abc import Iterable

from worktreed.base.spelling import fold_name


def find_case_conflict(
    name: str, others: Iterable[str], *, whole_names: bool = False
) -> str | None:
    """Return one of `others` that spells `name`, or a folder in `name`, in a different case.

    With `whole_names`, a match of only the folders does not count.
    """
    parts, folded_parts = name.split("/"), fold_name(name).split("/")
    for other in others:
        folded_other = fold_name(other).split("/")
        if folded_other[0] != folded_parts[0] or (whole_names and folded_other != folded_parts):
            continue
        for our_part, their_part in zip(parts, other.split("/"), strict=False):
            if our_part != their_part:
                if fold_name(our_part) == fold_name(their_part):
                    return other
                break
    return None
