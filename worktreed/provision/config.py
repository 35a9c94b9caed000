"""Parses and validates one `.worktree.yml` file.

That file lists a project's assets (untracked files to link or copy into each worktree), its
environments (folders whose dependencies are installed) and its commands. Each error names the file,
the line and the key. Reading the file is blocking I/O, so async code does it in a thread.
"""

import difflib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import yaml

from worktreed.base.errors import Failure
from worktreed.base.suggestions import nearest_name
from worktreed.base.text import abbreviated_list
from worktreed.worktrees.port_config import ports_in_config
from worktreed.worktrees.setup_files import CONFIG_NAME
from worktreed.worktrees.yaml_file import invalid, is_null, read_document

COMMAND_NAMES = ("setup", "check", "teardown")

# A config that has only these keys says nothing about assets, so those are still inferred.
_KEYS_BESIDE_INFERENCE = ("ports", "commands")
_TOP_KEYS = (
    "assets", "root_symlinks", "environments", "skip_branch_command", *_KEYS_BESIDE_INFERENCE
)  # fmt: skip
# Many formats start with this key. It is ignored, and does not show which tool a file is for.
_VERSION_KEY = "version"
_ASSET_KEYS = ("source", "symlink", "copy")
_ENVIRONMENT_KEYS = ("path", "type")
_WHERE_KEY_BELONGS = {
    **dict.fromkeys(_TOP_KEYS, "at the top level"),
    **dict.fromkeys(_ASSET_KEYS, "under `assets`"),
    **dict.fromkeys(_ENVIRONMENT_KEYS, "in an entry of `environments`"),
    **dict.fromkeys(COMMAND_NAMES, "under `commands`"),
}
# These are ratios of similarity. The first is enough for a suggestion. The second is enough to take
# a word for a misspelling of our key, and not for a key of another tool.
_SIMILAR, _MISSPELT = 0.65, 0.8
# The two limits in bytes are the operating system's own. Depth is limited because the time to
# resolve a path grows with the square of its depth.
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_PATH_DEPTH = 4095, 255, 64
# Each part of a pattern that has a wildcard multiplies the folders to search.
_MAX_WILDCARD_DEPTH = 8
_WILDCARD = re.compile(r"[*?[]")
_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG_PREFIX + name for name in ("str", "int", "float", "timestamp")}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ProjectType(StrEnum):
    """The language of a project, which decides how its dependencies are installed."""

    PYTHON = "python"
    NODE = "node"
    RUST = "rust"
    GO = "go"
    RUBY = "ruby"


# These words are close to a valid name in meaning, but not in spelling. They are used only to
# suggest that name.
_SYNONYMS = {
    **dict.fromkeys(("py", "uv", "pip", "poetry", "venv"), "python"),
    **dict.fromkeys(("js", "ts", "javascript", "typescript", "npm", "pnpm", "yarn", "bun"), "node"),
    **dict.fromkeys(("rb", "rails", "bundler"), "ruby"),
    "cargo": "rust",
    "env": "environments",
    "link": "symlink",
    "dir": "path",
    **dict.fromkeys(("build", "install", "post_create"), "setup"),
    **dict.fromkeys(("test", "tests"), "check"),
    **dict.fromkeys(("cleanup", "down", "pre_remove"), "teardown"),
}


@dataclass(frozen=True, slots=True)
class ConfigPath:
    """A path as it was written in a config, and its position there, as `file:line: key`."""

    path: str
    position: str


@dataclass(frozen=True, slots=True)
class WorktreeConfig:
    """The validated content of one `.worktree.yml` file."""

    file: str
    # The config is in this folder, relative to the root of the checkout.
    directory: str
    source: ConfigPath | None
    links: list[ConfigPath]
    copies: list[ConfigPath]
    root_links: list[ConfigPath]
    # This is None if the key is absent or has no value. A type of None is to be inferred from the
    # project's files.
    environments: list[tuple[ConfigPath, ProjectType | None]] | None
    skips_backlog: bool
    ports: dict[str, int]
    # This is false if the file leaves the choice of assets to inference.
    lists_assets: bool = True
    # These are shell commands by name. They may run only through repo_commands.py.
    commands: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def suggestion_for(word: str, valid: Collection[str]) -> str:
    """Return the end of a message that names what `word` may have meant, or "" if none is close."""
    meant = _SYNONYMS.get(word.lower())
    if meant not in valid:
        meant = nearest_name(word, valid) or _spelt_like(word, valid, _SIMILAR)
    return f"; did you mean '{meant}'?" if meant else ""


def _spelt_like(word: str, valid: Collection[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower()[:100], valid, 1, cutoff)), None)


def _top_level_keys(document: yaml.Node | None) -> list[str]:
    pairs = document.value if isinstance(document, yaml.MappingNode) else []
    return [name.value[:80] for name, _ in pairs if isinstance(name, yaml.ScalarNode)]


def _is_for_another_tool(keys: list[str]) -> bool:
    """Return whether a file has none of our keys, and is not just a misspelling of them either."""
    if not keys or not {*_TOP_KEYS, "<<"}.isdisjoint(keys):
        return False
    others = [key for key in keys if key != _VERSION_KEY]
    return not (others and all(_spelt_like(key, _TOP_KEYS, _MISSPELT) for key in others))


def _another_tools_warning(file: str, keys: list[str]) -> str:
    advice = f"if it is meant for worktreed, use these keys: {', '.join(_TOP_KEYS)}"
    for key in keys:
        if key in _WHERE_KEY_BELONGS:
            advice = f"if it is meant for worktreed, '{key}' belongs {_WHERE_KEY_BELONGS[key]}"
            break
        if meant := _spelt_like(key, _TOP_KEYS, _MISSPELT):
            advice = f"for '{key}', did you mean '{meant}'?"
            break
    return (
        f"{file} is ignored, because it seems to be another tool's: none of its keys "
        f"({abbreviated_list(keys)}) is worktreed's; {advice}"
    )


def read_config(file: str, directory: str) -> WorktreeConfig:
    reader = _ConfigReader(file)
    document, warnings = read_document(file), []
    keys = _top_level_keys(document)
    if _is_for_another_tool(keys):
        document = None
        warnings.append(_another_tools_warning(file, keys))
    top = reader.mapping(document, "", _TOP_KEYS)
    if directory and "commands" in top:
        warnings.append(f"{file}: `commands` are read only from the {CONFIG_NAME} at the root")
    only_other_keys = keys and {*keys, *top} <= {*_KEYS_BESIDE_INFERENCE, _VERSION_KEY, "<<"}
    assets = reader.mapping(top.get("assets"), "assets", _ASSET_KEYS)
    source, environments = assets.get("source"), top.get("environments")
    return WorktreeConfig(
        file=file,
        directory=directory,
        source=reader.path_entry(source, "assets.source", in_list=False) if source else None,
        links=reader.path_entries(assets.get("symlink"), "assets.symlink"),
        copies=reader.path_entries(assets.get("copy"), "assets.copy"),
        root_links=reader.path_entries(top.get("root_symlinks"), "root_symlinks"),
        environments=list(reader.environments(environments)) if environments else None,
        skips_backlog=reader.boolean(top.get("skip_branch_command"), "skip_branch_command"),
        lists_assets=not (only_other_keys or (keys and document is None)),
        commands=reader.commands(top.get("commands")),
        warnings=warnings,
        ports=ports_in_config(file, directory, top.get("ports")),
    )


def _is_blank(node: yaml.Node) -> bool:
    return is_null(node) or (isinstance(node, yaml.ScalarNode) and not node.value.strip())


def _exceeded_limit(path: str) -> str | None:
    """Return the end of a sentence that says which limit the path exceeds, or None."""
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


class _ConfigReader:
    """Converts the YAML nodes of one config to values, and raises CONFIG_INVALID for a bad one."""

    def __init__(self, file: str) -> None:
        self._file = file

    def _position(self, node: yaml.Node, key: str) -> str:
        return f"{self._file}:{node.start_mark.line + 1}" + (f": {key}" if key else "")

    def _wrong_type(self, node: yaml.Node, key: str, expected: str, hint: str) -> Failure:
        shapes = {yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list"}
        found = next((name for shape, name in shapes.items() if isinstance(node, shape)), None)
        if not node.tag.startswith(_TAG_PREFIX) or "/" in node.tag:
            found = f"the tag {node.tag}"
        problem = f"expected {expected}, but found {found or repr(node.value[:80])}"
        return invalid(self._position(node, key), problem, hint)

    def _unknown(self, node: yaml.Node, key: str, what: str, valid: Collection[str]) -> Failure:
        word = node.value[:80]
        problem = f"unknown {what} '{word}'{suggestion_for(word, valid)}"
        hint = f"use one of: {', '.join(valid)}"
        if what == "key" and word in _WHERE_KEY_BELONGS:
            problem = f"the key '{word}' belongs {_WHERE_KEY_BELONGS[word]}"
            hint = f"check the indentation; the keys here are: {', '.join(valid)}"
        return invalid(self._position(node, key), problem, hint)

    def mapping(
        self, node: yaml.Node | None, key: str, valid: Collection[str]
    ) -> dict[str, yaml.Node]:
        """Return a mapping's values by key, with `<<` merges applied and blank values left out."""
        if node is None:
            return {}
        if node.tag != _TAG_PREFIX + "map" or not isinstance(node, yaml.MappingNode):
            hint = f"write `name: value` lines; the keys here are: {', '.join(valid)}"
            raise self._wrong_type(node, key, "a mapping", hint)
        merged: dict[str, yaml.Node] = {}
        own: dict[str, yaml.Node] = {}
        for name, value in node.value:
            if name.tag == _TAG_PREFIX + "merge":
                for other in self._items(value):
                    merged = {**self.mapping(other, key, valid), **merged}
            elif not isinstance(name, yaml.ScalarNode):
                raise self._wrong_type(name, key, "a key", f"use one of: {', '.join(valid)}")
            elif name.value == _VERSION_KEY and not key:
                continue
            elif name.value not in valid:
                raise self._unknown(name, key, "key", valid)
            elif name.value in own:
                problem = f"the key '{name.value}' is given twice"
                raise invalid(
                    self._position(name, key), problem, "combine the two entries into one"
                )
            else:
                own[name.value] = value
        return {name: value for name, value in (merged | own).items() if not _is_blank(value)}

    def _items(self, node: yaml.Node) -> list[yaml.Node]:
        """Return a list's items, without the blank ones. A single value counts as a list of one."""
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item for item in items if not _is_blank(item)]

    def path_entry(self, node: yaml.Node, key: str, *, in_list: bool = True) -> ConfigPath:
        # In a list of paths, a value that YAML reads as a number or a date can only be a file name.
        allowed_tags = _PLAIN_TAGS if in_list else {_TAG_PREFIX + "str"}
        if not isinstance(node, yaml.ScalarNode) or node.tag not in allowed_tags:
            hint = "write a path, in quotes if YAML could read it as another type of value"
            raise self._wrong_type(node, key, "a path", hint)
        path = node.value.strip()
        try:
            is_valid = b"\0" not in os.fsencode(path) and "\n" not in path
        except UnicodeError:
            is_valid = False
        if not is_valid:
            raise self._wrong_type(node, key, "one path", "start each path's line with `- `")
        if problem := _exceeded_limit(path):
            hint = "use a shorter or simpler path"
            raise invalid(self._position(node, key), f"the path {path[:80]!r} {problem}", hint)
        return ConfigPath(path, self._position(node, key))

    def path_entries(self, node: yaml.Node | None, key: str) -> list[ConfigPath]:
        """Return the paths in a list, each of them once.

        Otherwise a pattern that many YAML aliases repeat would be searched for many times.
        """
        in_list = isinstance(node, yaml.SequenceNode)
        by_path: dict[str, ConfigPath] = {}
        for item in self._items(node) if node else []:
            path_entry = self.path_entry(item, key, in_list=in_list)
            by_path.setdefault(path_entry.path, path_entry)
        return list(by_path.values())

    def environments(self, node: yaml.Node) -> Iterator[tuple[ConfigPath, ProjectType | None]]:
        for item in self._items(node):
            if isinstance(item, yaml.ScalarNode):
                yield self.path_entry(item, "environments", in_list=item is not node), None
                continue
            given = self.mapping(item, "environments", _ENVIRONMENT_KEYS)
            config_folder = ConfigPath(".", self._position(item, "environments"))
            folder = (
                self.path_entry(given["path"], "environments.path")
                if "path" in given
                else config_folder
            )
            yield folder, self._project_type(given["type"]) if "type" in given else None

    def _project_type(self, node: yaml.Node) -> ProjectType:
        key, valid = "environments.type", list(map(str, ProjectType))
        if not isinstance(node, yaml.ScalarNode):
            raise self._wrong_type(node, key, "one type", f"use one of: {', '.join(valid)}")
        if (name := node.value.strip().lower()) not in valid:
            raise self._unknown(node, key, "type", valid)
        return ProjectType(name)

    def commands(self, node: yaml.Node | None) -> dict[str, str]:
        given = self.mapping(node, "commands", COMMAND_NAMES)
        return {name: self._command(given[name], name) for name in COMMAND_NAMES if name in given}

    def _command(self, node: yaml.Node, name: str) -> str:
        key = f"commands.{name}"
        # YAML reads `true` and `false` as booleans, but they are programs too.
        tags = {*_PLAIN_TAGS, _TAG_PREFIX + "bool"}
        if not isinstance(node, yaml.ScalarNode) or node.tag not in tags:
            hint = "join several commands with `&&`, and put quotes around one that starts with ["
            raise self._wrong_type(node, key, "one shell command", hint)
        if found := re.search(r"[\x00\ud800-\udfff]", node.value):
            problem = f"a command cannot hold the character U+{ord(found[0]):04X}"
            raise invalid(self._position(node, key), problem, "delete that escape")
        return str(node.value.strip(" \t\n"))

    def boolean(self, node: yaml.Node | None, key: str) -> bool:
        if node is None:
            return False
        if not isinstance(node, yaml.ScalarNode) or node.value.lower() not in _BOOLEANS:
            raise self._wrong_type(node, key, "true or false", "write `true` or `false`")
        return _BOOLEANS[node.value.lower()]
