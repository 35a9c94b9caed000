"""Reads a YAML file that came with a repository, within limits. Blocks.

It yields nodes, not values: they keep their line numbers, and a folder named `2024` or `1.10`
keeps its spelling.
"""

import errno

import yaml

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.paths import UnsuitableFile, read_bytes

# These two hold with aliases expanded as well.
MAX_BYTES = 1_000_000
_MAX_NODES = 10_000
_DEEPEST = 20
_SYNTAX = "indent with spaces, and put quotes round a path that starts with * or holds ': '"


def invalid(place: str, problem: str, hint: str) -> Failure:
    return Failure(Code.CONFIG_INVALID, f"{place}: {problem}", hint)


def read_small(path: str, hint_if_large: str = "name folders, not each file in them") -> bytes:
    try:
        return read_bytes(path, MAX_BYTES)
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise invalid(path, "it is over the limit of 1 MB", hint_if_large) from None
        if isinstance(error, UnsuitableFile | IsADirectoryError):
            raise invalid(path, "it is not a regular file", "replace it with one") from None
        raise Failure(Code.CONFIG_INVALID, describe(error), "make that file readable") from None


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def read_document(path: str) -> yaml.Node | None:
    """None for a file that says nothing."""
    content = read_small(path)
    try:
        check_yaml_size(path, content)
        documents = [n for n in yaml.compose_all(content, yaml.SafeLoader) if not is_null(n)]
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        problem += " (the file has a non-breaking space)" * ("\u00a0".encode() in content)
        raise invalid(path + line, f"it is not valid YAML: {problem}", _SYNTAX) from None
    except yaml.reader.ReaderError as error:
        problem = f"it is not UTF-8 text: {error.reason} at position {error.position}"
        raise invalid(path, problem, "save it as UTF-8") from None
    except (ValueError, OverflowError):
        problem = "it is not valid YAML: a number or an escape is out of range"
        raise invalid(path, problem, "put single quotes round a path with a backslash") from None
    if len(documents) > 1:
        place = f"{path}:{documents[1].start_mark.line + 1}"
        raise invalid(place, "a second YAML document starts here", "delete the `---` above it")
    return next(iter(documents), None)


def check_yaml_size(path: str, content: bytes) -> None:
    """From the events alone, before any of it is built. Raises YAMLError for bad syntax."""
    nodes = characters = 0
    # For each anchor, the nodes and the characters that an alias of it adds.
    anchored: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        added = 1, 0
        if isinstance(event, yaml.AliasEvent):
            added = anchored.get(event.anchor, added)
        elif isinstance(event, yaml.ScalarEvent):
            added = anchored[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes, characters))
            # Until it ends, an alias of it would contain itself.
            anchored[event.anchor] = _MAX_NODES, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = opened.pop()
            anchored[anchor], added = (nodes - nodes_before, characters - characters_before), (0, 0)
        nodes, characters = nodes + added[0], characters + added[1]
        if nodes > _MAX_NODES or characters > MAX_BYTES or len(opened) > _DEEPEST:
            limit = f"1 MB or {_MAX_NODES:,} values, aliases included, or {_DEEPEST} levels"
            raise invalid(path, f"it expands past the limit of {limit}", "list the paths plainly")
