"""Reads the named ports that a repository declares under `ports` in `.worktree.yml`.

Only the file at the root of the main checkout counts, so a branch cannot set variables. Reading the
file is blocking I/O.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from worktreed.base.errors import Failure
from worktreed.git.worktrees import Worktree
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.port_names import name_problem
from worktreed.worktrees.setup_files import CONFIG_NAME
from worktreed.worktrees.yaml_file import invalid, is_null, parse_document, read_limited

MAX_PORT = 65535
MAX_PORT_COUNT = 100
_EXAMPLE = "write one line for each port, such as `PORT: 3000`"
_PORTS_KEY = re.compile(rb"""^(\xef\xbb\xbf)?\s*["']?ports\b""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class DeclaredPorts:
    """The main checkout's ports by name, or the reason why they cannot be read."""

    numbers: Mapping[str, int] = field(default_factory=dict)
    problem: Failure | None = None


def declaring_checkout(worktrees: Sequence[Worktree], bases: Bases | None) -> Worktree | None:
    """Return the main checkout or, in a bare repository, the checkout of the default branch."""
    if not worktrees[0].bare:
        return worktrees[0]
    default = bases and bases.default_branch
    return next((each for each in worktrees[1:] if default and each.holds(default)), None)


def declared_ports(root: str | None) -> DeclaredPorts:
    """Return the ports of the checkout at `root`. A mistake elsewhere in its file is ignored."""
    if root is None or not os.path.isfile(file := f"{root}/{CONFIG_NAME}"):
        return DeclaredPorts()
    try:
        return _parse_file(file, read_limited(file))
    except Failure:
        # Setup reports a file that cannot be read. Nothing shows that this one is about ports.
        return DeclaredPorts()


@functools.lru_cache(64)
def _parse_file(file: str, content: bytes) -> DeclaredPorts:
    """The cache is keyed by the content, because every `status` asks and parsing YAML is slow."""
    # The zero bytes of UTF-16 would hide the key from the search.
    if b"ports" not in (text := content.replace(b"\0", b"")):
        return DeclaredPorts()
    try:
        document = parse_document(file, content)
    except Failure as failure:
        return DeclaredPorts(problem=failure if _PORTS_KEY.search(text) else None)
    entries = _entries(document) if isinstance(document, yaml.MappingNode) else ()
    found = [(key, value) for key, value, _is_merged in entries if key.value == "ports"]
    try:
        if len(found) > 1:
            problem = "the key 'ports' is given twice"
            raise invalid(_line(file, found[1][0]), problem, "combine the two entries into one")
        return DeclaredPorts(_parse_ports(file, found[0][1] if found else None))
    except Failure as failure:
        return DeclaredPorts(problem=failure)


def ports_in_config(file: str, directory: str, node: yaml.Node | None) -> dict[str, int]:
    """Validate `ports` in any config that setup reads. `directory` is empty for the root's."""
    ports = _parse_ports(file, node)
    if node and ports and directory:
        hint = f"move these lines to the {CONFIG_NAME} at the root of the repository"
        raise invalid(f"{_line(file, node)}: ports", "only the root's config has ports", hint)
    return ports


def _parse_ports(file: str, node: yaml.Node | None) -> dict[str, int]:
    """Return the ports by name that the value of `ports` holds, or raise CONFIG_INVALID."""
    if node is None or is_null(node) or not node.value:
        return {}
    if not isinstance(node, yaml.MappingNode):
        problem = f"expected a mapping of names to ports, but found {_describe(node)}"
        raise invalid(f"{_line(file, node)}: ports", problem, _EXAMPLE)
    values: dict[str, yaml.Node] = {}
    for key, value, is_merged in _entries(node):
        position = f"{_line(file, key)}: ports"
        if not isinstance(key, yaml.ScalarNode):
            raise invalid(position, f"expected a name, but found {_describe(key)}", _EXAMPLE)
        if refusal := name_problem(key.value):
            raise invalid(position, *refusal)
        if key.value in values and not is_merged:
            raise invalid(position, f"the name '{key.value}' is given twice", "delete one of them")
        values.setdefault(key.value, value)
        if len(values) > MAX_PORT_COUNT:
            problem = f"it is over the limit of {MAX_PORT_COUNT} ports"
            raise invalid(position, problem, "list only the ports that your servers listen on")
    name_by_port: dict[int, str] = {}
    for name, value in values.items():
        position = f"{_line(file, value)}: ports.{name}"
        port = _port_number(position, name, value)
        if (other := name_by_port.setdefault(port, name)) != name:
            hint = "give each name its own port, or keep one name: a worktree leases one for each"
            raise invalid(position, f"{other} already has the port {port}", hint)
    return {name: port for port, name in name_by_port.items()}


def _entries(node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node, bool]]:
    """Yield each key, its value and whether a `<<` merge brought it. The merged ones come last."""
    merged: list[yaml.MappingNode] = []
    for key, value in node.value:
        others = value.value if isinstance(value, yaml.SequenceNode) else [value]
        is_merge = key.tag == "tag:yaml.org,2002:merge"
        if is_merge and all(isinstance(each, yaml.MappingNode) for each in others):
            merged += others
        else:
            yield key, value, False
    for other in merged:
        yield from ((key, value, True) for key, value, _is_merged in _entries(other))


def _port_number(position: str, name: str, node: yaml.Node) -> int:
    hint = f"write the port that the main checkout uses, such as `{name}: 3000`"
    text = node.value.strip() if isinstance(node, yaml.ScalarNode) else ""
    # YAML would read a number with a leading zero as octal, which nobody means by a port.
    if not re.fullmatch(r"0|-?[1-9][0-9]*", text):
        raise invalid(position, f"expected a port number, but found {_describe(node)}", hint)
    if len(text) > len(str(MAX_PORT)) or not 1 <= int(text) <= MAX_PORT:
        problem = f"the port {text[:80]} is out of range: ports go from 1 to {MAX_PORT}"
        raise invalid(position, problem, hint)
    return int(text)


def _line(file: str, node: yaml.Node) -> str:
    return f"{file}:{node.start_mark.line + 1}"


def _describe(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return repr(node.value[:80]) if node.value else "nothing"
    return "a list" if isinstance(node, yaml.SequenceNode) else "a mapping"
