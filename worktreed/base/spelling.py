"""Compares names as a disk does that ignores letter case and Unicode form, such as a Mac's."""

import unicodedata


def fold_name(name: str) -> str:
    """Return a form of `name` that is the same for all the spellings that may be one file."""
    if name.isascii():
        return name.lower()
    # Some disks compare upper case and others folded case, which differ for a dotless i.
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
