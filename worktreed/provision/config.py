"""What one `.worktree.yml` says. Blocks."""

import difflib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

import yaml

from worktreed.base.errors import Failure
from worktreed.provision.yaml_file import invalid, is_null, read_document

CONFIG_NAME = ".worktree.yml"

_TOP_KEYS = ("assets", "root_symlinks", "environments", "skip_branch_command")
_ASSET_KEYS = ("source", "symlink", "copy")
_ENVIRONMENT_KEYS = ("path", "type")
_BELONGS = {
    **dict.fromkeys(_TOP_KEYS, "at the top level"),
    **dict.fromkeys(_ASSET_KEYS, "under `assets`"),
    **dict.fromkeys(_ENVIRONMENT_KEYS, "in an entry of `environments`"),
}
# The first two are the system's own. Resolving a path takes time by the square of its depth.
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_PATH_DEPTH = 4095, 255, 64
# Each part of a pattern that has a wildcard multiplies the folders to search.
_MAX_WILDCARD_DEPTH = 8
_WILDCARD = re.compile(r"[*?[]")
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "timestamp")}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ProjectType(StrEnum):
    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"
    RUBY = "ruby"


# Names that are near in meaning, though not in spelling.
_KNOWN_AS = {
    **dict.fromkeys(("py", "uv", "pip", "poetry", "venv"), "python"),
    **dict.fromkeys(("js", "ts", "javascript", "typescript", "npm", "pnpm", "yarn", "bun"), "node"),
    **dict.fromkeys(("rb", "rails", "bundler"), "ruby"),
    "cargo": "rust",
    "env": "environments",
    "link": "symlink",
    "dir": "path",
}


@dataclass(frozen=True, slots=True)
class ConfigPath:
    """A path as it was written, and where: the file, the line and the key."""

    path: str
    place: str


@dataclass(frozen=True, slots=True)
class WorktreeConfig:
    file: str
    # From the root of the checkout.
    directory: str
    source: ConfigPath | None
    links: list[ConfigPath]
    copies: list[ConfigPath]
    root_links: list[ConfigPath]
    # None where the key is absent or empty. A kind of None is left to the project's files.
    environments: list[tuple[ConfigPath, ProjectType | None]] | None
    skips_backlog: bool


def nearest(word: str, valid: Collection[str]) -> str:
    if (known := _KNOWN_AS.get(word.lower())) in valid:
        return str(known)
    return difflib.get_close_matches(word.lower()[:100], valid, n=1, cutoff=0)[0]


def read_settings(file: str, directory: str) -> WorktreeConfig:
    reader = _Reader(file)
    top = reader.mapping(read_document(file), "", _TOP_KEYS)
    assets = reader.mapping(top.get("assets"), "assets", _ASSET_KEYS)
    source, environments = assets.get("source"), top.get("environments")
    return WorktreeConfig(
        file=file,
        directory=directory,
        source=reader.entry(source, "assets.source", in_list=False) if source else None,
        links=reader.entries(assets.get("symlink"), "assets.symlink"),
        copies=reader.entries(assets.get("copy"), "assets.copy"),
        root_links=reader.entries(top.get("root_symlinks"), "root_symlinks"),
        environments=list(reader.environments(environments)) if environments else None,
        skips_backlog=reader.truth(top.get("skip_branch_command"), "skip_branch_command"),
    )


def _is_blank(node: yaml.Node) -> bool:
    return is_null(node) or (isinstance(node, yaml.ScalarNode) and not node.value.strip())


def _limit_passed_by(path: str) -> str | None:
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        return f"is over the limit of {_MAX_PATH_BYTES:,} bytes"
    if len(parts := path.split("/")) > _MAX_PATH_DEPTH:
        return f"is over the limit of {_MAX_PATH_DEPTH} levels"
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in parts):
        return f"has a name over the limit of {_MAX_NAME_BYTES} bytes"
    wildcards = [depth for depth, part in enumerate(parts) if _WILDCARD.search(part)]
    if len(wildcards) > _MAX_WILDCARD_DEPTH:
        return f"has wildcards at more than {_MAX_WILDCARD_DEPTH} levels"
    if wildcards and ".." in parts[wildcards[0] : wildcards[-1]]:
        return "has `..` between two wildcards"
    return None


class _Reader:
    def __init__(self, file: str) -> None:
        self._file = file

    def _place(self, node: yaml.Node, key: str) -> str:
        return f"{self._file}:{node.start_mark.line + 1}" + (f": {key}" if key else "")

    def _wrong_type(self, node: yaml.Node, key: str, expected: str, hint: str) -> Failure:
        shapes = {yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list"}
        found = next((name for shape, name in shapes.items() if isinstance(node, shape)), None)
        if not node.tag.startswith(_TAG) or "/" in node.tag:
            found = f"the tag {node.tag}"
        problem = f"expected {expected}, but found {found or repr(node.value[:80])}"
        return invalid(self._place(node, key), problem, hint)

    def _unknown(self, node: yaml.Node, key: str, what: str, valid: Collection[str]) -> Failure:
        word = node.value[:80]
        problem = f"unknown {what} '{word}'; did you mean '{nearest(word, valid)}'?"
        hint = f"use one of: {', '.join(valid)}"
        if what == "key" and word in _BELONGS:
            problem = f"the key '{word}' belongs {_BELONGS[word]}"
            hint = f"check the indentation; the keys here are: {', '.join(valid)}"
        return invalid(self._place(node, key), problem, hint)

    def mapping(
        self, node: yaml.Node | None, key: str, valid: Collection[str]
    ) -> dict[str, yaml.Node]:
        """Without the keys that are left empty."""
        if node is None:
            return {}
        if node.tag != _TAG + "map" or not isinstance(node, yaml.MappingNode):
            hint = f"write `name: value` lines; the keys here are: {', '.join(valid)}"
            raise self._wrong_type(node, key, "a mapping", hint)
        merged: dict[str, yaml.Node] = {}
        own: dict[str, yaml.Node] = {}
        for name, value in node.value:
            if name.tag == _TAG + "merge":
                for other in self._items(value):
                    merged = {**self.mapping(other, key, valid), **merged}
            elif not isinstance(name, yaml.ScalarNode):
                raise self._wrong_type(name, key, "a key", f"use one of: {', '.join(valid)}")
            elif name.value not in valid:
                raise self._unknown(name, key, "key", valid)
            elif name.value in own:
                problem = f"the key '{name.value}' is given twice"
                raise invalid(self._place(name, key), problem, "join the two")
            else:
                own[name.value] = value
        return {name: value for name, value in (merged | own).items() if not _is_blank(value)}

    def _items(self, node: yaml.Node) -> list[yaml.Node]:
        """One value stands for a list of one."""
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item for item in items if not _is_blank(item)]

    def entry(self, node: yaml.Node, key: str, *, in_list: bool = True) -> ConfigPath:
        # In a list of paths, a number can only be a name.
        tags = _PLAIN_TAGS if in_list else {_TAG + "str"}
        if not isinstance(node, yaml.ScalarNode) or node.tag not in tags:
            hint = "give a path, in quotes if YAML could take it for something else"
            raise self._wrong_type(node, key, "a path", hint)
        path = node.value.strip()
        try:
            possible = b"\0" not in os.fsencode(path) and "\n" not in path
        except UnicodeError:
            possible = False
        if not possible:
            raise self._wrong_type(node, key, "one path", "start each path's line with `- `")
        if problem := _limit_passed_by(path):
            hint = "give a shorter, plainer path"
            raise invalid(self._place(node, key), f"the path {path[:80]!r} {problem}", hint)
        return ConfigPath(path, self._place(node, key))

    def entries(self, node: yaml.Node | None, key: str) -> list[ConfigPath]:
        """Each path once, or a pattern with many aliases would be searched for many times."""
        in_list = isinstance(node, yaml.SequenceNode)
        by_path: dict[str, ConfigPath] = {}
        for item in self._items(node) if node else []:
            entry = self.entry(item, key, in_list=in_list)
            by_path.setdefault(entry.path, entry)
        return list(by_path.values())

    def environments(self, node: yaml.Node) -> Iterator[tuple[ConfigPath, ProjectType | None]]:
        for item in self._items(node):
            if isinstance(item, yaml.ScalarNode):
                yield self.entry(item, "environments", in_list=item is not node), None
                continue
            given = self.mapping(item, "environments", _ENVIRONMENT_KEYS)
            here = ConfigPath(".", self._place(item, "environments"))
            where = self.entry(given["path"], "environments.path") if "path" in given else here
            yield where, self._kind(given["type"]) if "type" in given else None

    def _kind(self, node: yaml.Node) -> ProjectType:
        key, valid = "environments.type", list(map(str, ProjectType))
        if not isinstance(node, yaml.ScalarNode):
            raise self._wrong_type(node, key, "one type", f"use one of: {', '.join(valid)}")
        if (name := node.value.strip().lower()) not in valid:
            raise self._unknown(node, key, "type", valid)
        return ProjectType(name)

    def truth(self, node: yaml.Node | None, key: str) -> bool:
        if node is None:
            return False
        if not isinstance(node, yaml.ScalarNode) or node.value.lower() not in _TRUTH:
            raise self._wrong_type(node, key, "true or false", "write one of those")
        return _TRUTH[node.value.lower()]
