"""Names that differ only in case, which some file systems take for one name.

git keeps a branch as a file. Where `Main` and `main` are one file, whatever is done to the first
is done to the second.
"""

import os
import unicodedata
from collections.abc import Iterable


def ignores_case(common_dir: str) -> bool:
    """Asks the file system, since `core.ignoreCase` is wrong in a copied repository. Blocks."""
    return os.path.lexists(f"{common_dir}/CoNfIg")


def folded(name: str) -> str:
    """macOS also takes the composed and the decomposed spelling of an accent for one name."""
    return unicodedata.normalize("NFD", name).casefold()


def case_twin(name: str, others: Iterable[str], *, whole_names: bool = False) -> str | None:
    """One of `others` that spells `name`, or a folder in it, in another case."""
    parts, folded_parts = name.split("/"), folded(name).split("/")
    for other in others:
        theirs = folded(other).split("/")
        if theirs[0] != folded_parts[0] or (whole_names and theirs != folded_parts):
            continue
        for our_part, their_part in zip(parts, other.split("/"), strict=False):
            if our_part != their_part:
                if folded(our_part) == folded(their_part):
                    return other
                break
    return None
