"""Reads a YAML file that came with a repository, within limits. Blocks.

It yields nodes, not values: they keep their line numbers, and a folder named `2024` or `1.10`
keeps its spelling.
"""

import os
import stat

import yaml

from worktreed.base.errors import Code, Failure, describe

MOST_BYTES = 1_000_000
# With aliases expanded.
_MOST_NODES = 10_000
_DEEPEST = 20
_SYNTAX = "indent with spaces, and put quotes round a path that starts with * or holds ': '"


def invalid(place: str, problem: str, hint: str) -> Failure:
    return Failure(Code.CONFIG_INVALID, f"{place}: {problem}", hint)


def read_small(path: str) -> bytes:
    try:
        # A link to a pipe or a device would never end.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise invalid(path, "it is not a regular file", "replace it with one")
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise Failure(Code.CONFIG_INVALID, describe(error), "make that file readable") from None
    if len(content) > MOST_BYTES:
        raise invalid(path, "it is over the limit of 1 MB", "name folders, not each file in them")
    return content


def is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def read_document(path: str) -> yaml.Node | None:
    """None for a file that says nothing."""
    content = read_small(path)
    try:
        _check_size(path, content)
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


def _check_size(path: str, content: bytes) -> None:
    """From the events alone, before any of it is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            # Until it ends, an alias of it would contain itself.
            sizes[event.anchor] = _MOST_NODES
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        else:
            total += 1
        if total > _MOST_NODES or len(opened) > _DEEPEST:
            limit = f"{_MOST_NODES:,} values, aliases included, or {_DEEPEST} levels"
            raise invalid(path, f"it expands past the limit of {limit}", "list the paths plainly")
