"""Reads which objects a pack has, without the run of `git show-index` that each pack would cost."""

_VERSION_2 = b"\xfftOc\0\0\0\2"
# A table of 256 running totals follows the version. The last one is the number of objects.
_HEADER_BYTES = len(_VERSION_2) + 256 * 4


def read_pack_index(path: str, id_length: int) -> list[str]:
    """Return the ids in a pack's `.idx` file, or raise ValueError. This does blocking I/O."""
    with open(path, "rb") as file:
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(_VERSION_2):
            raise ValueError(f"{path} is not a pack index of version 2")
        ids = file.read(int.from_bytes(header[-4:]) * id_length // 2).hex()
    return [ids[start : start + id_length] for start in range(0, len(ids), id_length)]
