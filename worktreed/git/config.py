"""Reads git's configuration, and lists the files that hold settings, ignores and attributes."""

import os
import re
from dataclasses import dataclass

from worktreed.base.tasks import finish_in_thread
from worktreed.git.location import Location
from worktreed.git.runner import Git

_FALSE_VALUES = ("false", "no", "off", "0", "")
_FIELD = re.compile(rb"([^\0]*)\0")
# A longer listing is parsed in a thread, so that other clients are served meanwhile.
_MAX_INLINE_PARSE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Config:
    """The configuration that git sees in one checkout."""

    # Each key has its section and name in lower case, as git prints them. Its values are in order
    # of rising priority.
    values: dict[str, tuple[str, ...]]
    # These are all the files that the configuration reads or names, whether or not they exist.
    files: frozenset[str]
    # These are the values that the repository itself sets, for all its worktrees.
    set_by_repository: dict[str, tuple[str, ...]]

    def get(self, key: str) -> str | None:
        found = self.get_all(key)
        return found[-1] if found else None

    def get_all(self, key: str) -> tuple[str, ...]:
        # Only a subsection, the part between the first dot and the last, keeps its case.
        rest, _, name = key.rpartition(".")
        return self.values.get(f"{rest}.{name.lower()}", ())

    def is_true(self, key: str) -> bool:
        return is_true(self.get(key) or "")

    @property
    def follows_branch(self) -> bool:
        """Return whether a conditional include makes the configuration depend on the branch."""
        return any(key.startswith("includeif.onbranch:") for key in self.values)

    @property
    def merge_drivers(self) -> tuple[str, ...]:
        """Return the names of the custom merge drivers."""
        return tuple(self.subsections("merge", "driver"))

    def subsections(self, section: str, key: str) -> list[str]:
        """Return each NAME for which `section.NAME.key` is set."""
        prefix, suffix = section + ".", "." + key
        return [
            name[len(prefix) : -len(suffix)]
            for name in self.values
            if name.startswith(prefix) and name.endswith(suffix) and name.count(".") > 1
        ]


def is_true(value: str) -> bool:
    """Read the text of a setting as git reads a boolean."""
    return value.lower() not in _FALSE_VALUES


async def read_config(git: Git, location: Location) -> Config:
    cwd = str(location)
    result = await git.read(location, "config", "-z", "-l", "--show-scope", "--show-origin")
    if len(result.stdout) <= _MAX_INLINE_PARSE_BYTES:
        return _parse_config(git, cwd, result.stdout)
    return await finish_in_thread(_parse_config, git, cwd, result.stdout)


def _parse_config(git: Git, cwd: str, listing: bytes) -> Config:
    # The fields are decoded one by one, since a list of them all takes several times the memory of
    # the result.
    fields = (os.fsdecode(field[1]) for field in _FIELD.finditer(listing))
    values: dict[str, list[str]] = {}
    set_by_repository: dict[str, list[str]] = {}
    files = set()
    for scope, origin, setting in zip(fields, fields, fields, strict=True):
        key, has_value, value = setting.partition("\n")
        for found in (values, set_by_repository) if scope == "local" else (values,):
            found.setdefault(key, []).append(value if has_value else "true")
        directory = cwd
        if origin.startswith("file:"):
            files.add(source := os.path.join(cwd, origin[5:]))
            directory = os.path.dirname(source)
        if value and key.startswith(("include.", "includeif.")) and key.endswith(".path"):
            files.add(os.path.join(directory, expand_path(git, value)))
        elif value and key in ("core.excludesfile", "core.attributesfile"):
            files.add(os.path.join(cwd, expand_path(git, value)))
    return Config(_frozen(values), frozenset(files), _frozen(set_by_repository))


def _frozen(values: dict[str, list[str]]) -> dict[str, tuple[str, ...]]:
    return {key: tuple(each) for key, each in values.items()}


def expand_path(git: Git, value: str) -> str:
    """Expand `~` and `%(prefix)` in the value of a setting, as git does."""
    if value == "~" or value.startswith("~/"):
        return git.env.get("HOME", "") + value[1:]
    if value.startswith("%(prefix)/"):
        return os.path.join(_install_prefix(git), value.removeprefix("%(prefix)/"))
    return os.path.expanduser(value)


def _install_prefix(git: Git) -> str:
    return os.path.dirname(os.path.dirname(os.path.realpath(git.binary)))


async def standard_files(git: Git) -> set[str]:
    """Return the system-wide and per-user files that git reads by default."""
    home = git.env.get("HOME", "")
    xdg = (git.env.get("XDG_CONFIG_HOME") or f"{home}/.config") + "/git"
    files = {f"{home}/.gitconfig", f"{xdg}/config", f"{xdg}/ignore", f"{xdg}/attributes"}
    files |= {git.env.get(name, "") for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")}
    if git.version >= (2, 42):
        for name in ("GIT_CONFIG_SYSTEM", "GIT_ATTR_SYSTEM"):
            files.add((await git.read("/", "var", name, ok=(0, 1))).text)
    else:
        for prefix in ("", _install_prefix(git)):
            files |= {f"{prefix}/etc/gitconfig", f"{prefix}/etc/gitattributes"}
    return files - {"", os.devnull}
