"""Decides what a worktree is to be given, and refuses a bad config. Changes nothing."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import beneath, is_within, names_in, upward
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import shell_word, some_of
from worktreed.git.config import expand_path
from worktreed.git.runner import Git
from worktreed.provision import inference
from worktreed.provision.config import (
    CONFIG_NAME,
    ConfigPath,
    ProjectType,
    WorktreeConfig,
    nearest,
    read_settings,
)
from worktreed.provision.inventory import Inventory, in_order, is_live
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.provision.yaml_file import invalid, read_small

_STAY_INSIDE = "give a path inside the worktree; `assets.source` says where it is taken from"


class How(StrEnum):
    LINK = "link"
    COPY = "copy"
    # Folders are linked, and files copied.
    MIRROR = "mirror"
    # A copy in which even the file itself stays a link, if it is one.
    INCLUDE = "include"


@dataclass(frozen=True, slots=True)
class Asset:
    how: How
    source: str
    # From the root of the worktree.
    path: str
    # Where a config asks for it.
    place: str = ""


@dataclass(slots=True)
class Plan:
    mode: Literal["path", "config", "inference"]
    configs: list[str] = field(default_factory=list)
    assets: list[Asset] = field(default_factory=list)
    environments: list[tuple[str, ProjectType]] = field(default_factory=list)
    skips_backlog: bool = False
    warnings: list[str] = field(default_factory=list)


def included_assets(origin: SourceCheckout) -> list[Asset]:
    return [Asset(How.INCLUDE, f"{origin.directory}/{path}", path) for path in origin.included]


async def make_plan(
    git: Git, origin: SourceCheckout, tree: Inventory, assets_path: str | None
) -> Plan:
    """Given the main checkout as `tree`, it tries the configs out before anything is made."""
    if assets_path and not os.path.isdir(assets_path):
        hint = "give a folder that exists, or leave the path out"
        raise Failure(Code.ASSETS_MISSING, f"there is no folder of assets at {assets_path}", hint)
    configs = [
        await read_in_thread(read_settings, file, os.path.dirname(path))
        for path in live_configs(origin.files, tree)
        if (file := await _copy_to_obey(git, origin.files, tree, path))
    ]
    if not (configs or assets_path):
        return await infer_plan(git, origin, tree)
    return await read_in_thread(_Planner(git, origin, tree, assets_path).plan, configs, [])


async def infer_plan(git: Git, origin: SourceCheckout, tree: Inventory) -> Plan:
    ignored = await inference.ignored_assets(git, origin.files) if origin.files else []
    return await read_in_thread(lambda: _Planner(git, origin, tree, None).plan([], ignored))


def live_configs(*checkouts: Inventory | None) -> list[str]:
    found = {path for files in checkouts if files for path in files.named(CONFIG_NAME)}
    return in_order(filter(is_live, found))


async def _copy_to_obey(git: Git, main: Inventory | None, tree: Inventory, path: str) -> str | None:
    """The branch's own version if it has one. Else the main checkout's, with its latest edits."""
    ours, theirs = f"{tree.root}/{path}", f"{main.root}/{path}" if main else ""
    if not os.path.lexists(ours):
        return theirs if os.path.lexists(theirs) and os.path.isdir(os.path.dirname(ours)) else None
    if not main or path not in main.changed or ours == theirs or not os.path.lexists(theirs):
        return ours
    committed = await git.read(main.location, "cat-file", "--filters", f"HEAD:{path}", ok=(0, 128))
    return theirs if committed.stdout == await read_in_thread(read_small, ours) else ours


class _Planner:
    """Blocks."""

    def __init__(
        self, git: Git, origin: SourceCheckout, tree: Inventory, assets_path: str | None
    ) -> None:
        self._git, self._origin, self._tree, self._assets_path = git, origin, tree, assets_path
        self._sibling = inference.sibling_assets(origin.project)
        self._warnings: list[str] = []

    def plan(self, configs: list[WorktreeConfig], ignored: list[tuple[str, bool]]) -> Plan:
        named = [asset for config in configs for asset in self._assets_of(config)]
        _refuse_beneath_links(named)
        included = included_assets(self._origin)
        if self._assets_path:
            names = (name for name in names_in(self._assets_path) if name != ".git")
            found = [Asset(How.MIRROR, f"{self._assets_path}/{name}", name) for name in names]
        else:
            found = [] if configs else list(self._inferred(ignored))
        for path in self._tree.named(".worktree.yaml"):
            if is_live(path):
                self._warnings.append(f"{path} is not read: the file's name is {CONFIG_NAME}")
        environments = self._environments(configs)
        return Plan(
            mode="path" if self._assets_path else "config" if configs else "inference",
            configs=[config.file for config in configs],
            # Where two name one path, the first stands.
            assets=[*named, *included, *found, *self._go_workspaces(environments)],
            environments=environments,
            skips_backlog=any(config.skips_backlog for config in configs),
            warnings=self._warnings,
        )

    def _inferred(self, ignored: list[tuple[str, bool]]) -> Iterator[Asset]:
        beside = list(inference.assets_in(self._sibling)) if self._sibling else []
        for source, found in ((self._sibling, beside), (self._origin.directory, ignored)):
            for path, is_link in found:
                # What the repository has no place for belongs to some other project.
                parent = f"{self._tree.root}/{os.path.dirname(path)}"
                if source != self._sibling or os.path.isdir(parent):
                    yield Asset(How.LINK if is_link else How.COPY, f"{source}/{path}", path)

    def _assets_of(self, config: WorktreeConfig) -> Iterator[Asset]:
        sources = self._sources(config)
        for how, entries, folders in (
            (How.LINK, config.links, sources),
            (How.COPY, config.copies, sources),
            (How.LINK, config.root_links, [self._origin.directory]),
        ):
            for entry in entries:
                self._destination(config, entry, entry.path)
                found = [(folder, name) for folder in folders for name in _find(folder, entry.path)]
                if not found:
                    where = " or ".join(folders)
                    self._warnings.append(f"{entry.place}: there is no {entry.path} in {where}")
                for folder, name in found:
                    source = os.path.normpath(f"{folder}/{name}")
                    yield Asset(how, source, self._destination(config, entry, name), entry.place)

    def _sources(self, config: WorktreeConfig) -> list[str]:
        """The folders to look in, in order."""
        if self._assets_path:
            return [beneath(self._assets_path, config.directory)]
        in_main = beneath(self._origin.directory, config.directory)
        if config.source is None:
            return (
                [beneath(self._sibling, config.directory), in_main] if self._sibling else [in_main]
            )
        source = os.path.realpath(os.path.join(in_main, expand_path(self._git, config.source.path)))
        if not os.path.isdir(source):
            raise Failure(
                Code.ASSETS_MISSING,
                f"{config.source.place}: there is no folder at {source}",
                f"make it, or correct the path, which counts from {in_main}",
            )
        return [source]

    def _inside(self, config: WorktreeConfig, entry: ConfigPath, name: str) -> str:
        path = os.path.normpath(os.path.join(config.directory, name))
        if path.partition("/")[0] in ("", "..") or name.partition("/")[0] == "~":
            raise invalid(entry.place, f"{name} is outside the worktree", _STAY_INSIDE)
        if ".git" in path.lower().split("/"):
            raise invalid(entry.place, f"{name} is among git's own files", _STAY_INSIDE)
        return "" if path == "." else path

    def _through_links(self, entry: ConfigPath, directory: str) -> str:
        root = self._tree.root
        real = os.path.realpath(f"{root}/{directory}")
        if is_within(real, root) and ".git" not in real[len(root) :].lower().split("/"):
            return real[len(root) + 1 :]
        # The main checkout's own untracked links will not be in the new worktree.
        if self._tree is self._origin.files and not any(map(self._tree.tracks, upward(directory))):
            return directory
        problem = f"{entry.path} leaves the worktree by a link, to {real}"
        raise invalid(entry.place, problem, _STAY_INSIDE)

    def _destination(self, config: WorktreeConfig, entry: ConfigPath, name: str) -> str:
        path = self._inside(config, entry, name)
        if "**" in entry.path:
            hint = "a .worktreeinclude file takes such patterns"
            raise invalid(entry.place, f"{name}: `**` is not supported here", hint)
        if is_within(config.directory, path) or not path:
            raise invalid(entry.place, f"{name} is the project itself", "name what is in it")
        parent, _, last = path.rpartition("/")
        return beneath(self._through_links(entry, parent), last)

    def _environments(self, configs: list[WorktreeConfig]) -> list[tuple[str, ProjectType]]:
        if any(config.environments is not None for config in configs):
            listed = (
                target
                for config in configs
                for entry, kind in config.environments or ()
                for target in self._targets(config, entry, kind)
            )
            return list(dict.fromkeys(listed))
        found = inference.projects_in(self._tree)
        if rest := [directory for directory, _ in found[inference.MAX_ENVIRONMENTS :]]:
            self._warnings.append(
                f"too many projects to guess at, so these were left out: {some_of(rest)}; "
                f"list those you need under `environments` in {CONFIG_NAME}"
            )
        return found[: inference.MAX_ENVIRONMENTS]

    def _is_submodule(self, path: str) -> bool:
        folder = f"{self._tree.root}/{path}"
        is_gitlink = self._tree.tracks(path) and os.path.isdir(folder)
        return not os.path.islink(folder) and (is_gitlink or os.path.lexists(f"{folder}/.git"))

    def _go_workspaces(self, environments: list[tuple[str, ProjectType]]) -> Iterator[Asset]:
        """Without its own, go in a nested worktree finds the main checkout's, and builds that."""
        main = self._origin.files
        if main and any(kind is ProjectType.GO for _, kind in environments):
            for path in main.named("go.work", "go.work.sum"):
                if not (main.tracks(path) or self._tree.tracks(path)):
                    yield Asset(How.COPY, f"{main.root}/{path}", path)

    def _targets(
        self, config: WorktreeConfig, entry: ConfigPath, kind: ProjectType | None
    ) -> list[tuple[str, ProjectType]]:
        directory = self._through_links(entry, self._inside(config, entry, entry.path))
        here = beneath(self._tree.root, directory)
        if submodule := next(filter(self._is_submodule, upward(directory)), None):
            folder = shell_word(f"{self._tree.root}/{submodule}")
            self._warnings.append(
                f"{entry.place}: {submodule} is a repository of its own, so it was left alone; "
                f"to set it up: worktreectl -C {folder} setup ."
            )
            return []
        if os.path.isdir(here):
            if not (kinds := [kind] if kind else inference.kinds_in(here)):
                problem = f"nothing in {entry.path} shows what kind of project it is"
                raise invalid(entry.place, problem, f"give its `type`: {', '.join(ProjectType)}")
            return [(directory, kind) for kind in kinds]
        if kind is None and entry.path.lower() in list(ProjectType):
            return [(config.directory, ProjectType(entry.path.lower()))]
        if os.path.isdir(f"{self._origin.directory}/{directory}"):
            self._warnings.append(f"{entry.place}: this worktree has no {directory} to install")
            return []
        parent = os.path.dirname(here)
        names = [n for n in names_in(parent) if n != ".git" and os.path.isdir(f"{parent}/{n}")]
        names += [] if kind else list(ProjectType)
        guess = f"; did you mean '{nearest(os.path.basename(here), names)}'?" if names else ""
        problem = f"there is no folder {entry.path}{guess}"
        raise invalid(entry.place, problem, "a path counts from the folder that the config is in")


def _find(folder: str, name: str) -> list[str]:
    """The name itself, or else what it matches as a pattern."""
    if os.path.exists(os.path.normpath(f"{folder}/{name}")):
        return [name]
    matches = glob.glob(name, root_dir=folder, include_hidden=True)
    return sorted(match for match in matches if ".git" not in match.split("/"))


def _refuse_beneath_links(assets: list[Asset]) -> None:
    links = {asset.path: asset for asset in assets if asset.how is How.LINK}
    for asset in assets:
        for link in filter(None, map(links.get, upward(os.path.dirname(asset.path)))):
            problem = f"{asset.path} would leave the worktree by the link {link.path}"
            raise invalid(asset.place, problem, "link the folder or name what is in it, not both")
