"""Reads a YAML file that came with a repository, within limits on its size and depth.

The result is a tree of YAML nodes, not of Python values. Nodes keep their line numbers, and a
folder named `2024` or `1.10` keeps its spelling. Reading a file is blocking I/O, so async code does
it in a thread.
"""

import errno

import yaml

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.paths import UnsuitableFile, read_bytes

# The limits on bytes and on nodes also apply to the document with its aliases expanded.
MAX_BYTES = 1_000_000
_MAX_NODES = 10_000
_MAX_DEPTH = 20
_SYNTAX_HINT = "indent with spaces, and put quotes around a value that starts with * or holds ': '"


def invalid(position: str, problem: str, hint: str) -> Failure:
    """Return a CONFIG_INVALID failure. `position` is a file, with a line and a key if known."""
    return Failure(Code.CONFIG_INVALID, f"{position}: {problem}", hint)


def read_limited(
    path: str, hint_if_large: str = "list whole folders instead of each file in them"
) -> bytes:
    """Return a file's content. Raise CONFIG_INVALID if it is too large or cannot be read."""
    try:
        return read_bytes(path, MAX_BYTES)
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise invalid(path, "it is over the limit of 1 MB", hint_if_large) from None
        if isinstance(error, UnsuitableFile | IsADirectoryError):
            raise invalid(
                path, "it is not a regular file", "replace it with a regular file"
            ) from None
        raise Failure(Code.CONFIG_INVALID, describe(error), "make that file readable") from None


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def read_document(path: str) -> yaml.Node | None:
    """Return the file's one YAML document, or None if the file has no content."""
    return parse_document(path, read_limited(path))


def parse_document(path: str, content: bytes) -> yaml.Node | None:
    """As `read_document`, for a file that has already been read."""
    try:
        check_yaml_size(path, content)
        documents = [n for n in yaml.compose_all(content, yaml.SafeLoader) if not is_null(n)]
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "\u00a0".encode() in content:
            problem += " (the file has a non-breaking space)"
        raise invalid(path + line, f"it is not valid YAML: {problem}", _SYNTAX_HINT) from None
    except yaml.reader.ReaderError as error:
        problem = f"it is not UTF-8 text: {error.reason} at position {error.position}"
        raise invalid(path, problem, "save it as UTF-8") from None
    except (ValueError, OverflowError):
        problem = "it is not valid YAML: a number or an escape is out of range"
        raise invalid(path, problem, "put single quotes around a path with a backslash") from None
    if len(documents) > 1:
        position = f"{path}:{documents[1].start_mark.line + 1}"
        raise invalid(position, "a second YAML document starts here", "delete the `---` above it")
    return next(iter(documents), None)


def check_yaml_size(path: str, content: bytes) -> None:
    """Raise CONFIG_INVALID if the document exceeds the limits, or YAMLError if its syntax is bad.

    Only the parser's events are counted, so nothing is built before its size is known.
    """
    nodes = characters = 0
    # For each anchor, this holds the numbers of nodes and of characters that an alias of it adds.
    size_by_anchor: dict[str | None, tuple[int, int]] = {}
    open_collections: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        added = 1, 0
        if isinstance(event, yaml.AliasEvent):
            added = size_by_anchor.get(event.anchor, added)
        elif isinstance(event, yaml.ScalarEvent):
            added = size_by_anchor[event.anchor] = 1, len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes, characters))
            # An alias inside the collection that it refers to would expand forever. So until the
            # collection ends, its anchor counts as being over the limit.
            size_by_anchor[event.anchor] = _MAX_NODES, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = open_collections.pop()
            size_by_anchor[anchor], added = (
                (nodes - nodes_before, characters - characters_before),
                (0, 0),
            )
        nodes, characters = nodes + added[0], characters + added[1]
        if nodes > _MAX_NODES or characters > MAX_BYTES or len(open_collections) > _MAX_DEPTH:
            limit = f"1 MB or {_MAX_NODES:,} values, aliases included, or {_MAX_DEPTH} levels"
            raise invalid(
                path,
                f"it expands past the limit of {limit}",
                "list fewer paths, without YAML aliases or deep nesting",
            )
