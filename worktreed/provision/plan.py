"""Decides which assets and environments a worktree gets, and refuses a bad config.

An asset is an untracked file or folder to link or copy into the worktree. An environment is a
project folder whose dependencies are installed. Both come from the `.worktree.yml` configs or,
failing those, from inference. The caller can also name a folder of assets to mirror.

The source checkout is the one that assets are taken from, normally the main checkout. Nothing in
this module changes any file.
"""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from worktreed.base.errors import Code, Failure
from worktreed.base.paths import is_within, join_relative, names_in, path_and_parents, read_text
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.config import expand_path
from worktreed.git.runner import Git
from worktreed.lifecycle.direnv import ENVRC
from worktreed.provision import inference
from worktreed.provision.config import (
    ConfigPath,
    ProjectType,
    WorktreeConfig,
    read_config,
    suggestion_for,
)
from worktreed.provision.envrc_lines import has_only_our_lines
from worktreed.provision.inventory import Inventory, is_sample, shallowest_first
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.provision.worktreeinclude import not_ignored_warning
from worktreed.worktrees.setup_files import CONFIG_NAME, INCLUDE_NAME, MISSPELT_CONFIG_NAME
from worktreed.worktrees.yaml_file import invalid, read_limited

_STAY_INSIDE_HINT = (
    "use a path inside the worktree; to take assets from elsewhere, set `assets.source`"
)


class PlacementMethod(StrEnum):
    """The way in which an asset is put into a worktree."""

    LINK = "link"
    COPY = "copy"
    # A folder is linked, and a file is copied.
    MIRROR = "mirror"
    # This is like COPY, except that a source which is itself a symbolic link is copied as a link.
    COPY_KEEPING_LINKS = "copy keeping links"


@dataclass(frozen=True, slots=True)
class Asset:
    """One file or folder to put into a worktree, from the absolute path `source`."""

    method: PlacementMethod
    source: str
    # The asset goes to this path, relative to the root of the worktree.
    path: str
    # This is the position of the config entry that asks for the asset, as `file:line: key`. It is
    # empty if no config does.
    position: str = ""

    @property
    def is_from_config(self) -> bool:
        return bool(self.position)


@dataclass(slots=True)
class Plan:
    """Everything that setup will put into one worktree and install there."""

    # This says where the list of assets came from: a folder that the caller named, the configs, or
    # inference.
    mode: Literal["path", "config", "inference"]
    configs: list[str] = field(default_factory=list)
    assets: list[Asset] = field(default_factory=list)
    environments: list[tuple[str, ProjectType]] = field(default_factory=list)
    skips_backlog: bool = False
    warnings: list[str] = field(default_factory=list)


def included_assets(source_checkout: SourceCheckout) -> list[Asset]:
    """Return an asset for each file that `.worktreeinclude` names."""
    return [
        Asset(
            PlacementMethod.COPY if path.endswith("/") else PlacementMethod.COPY_KEEPING_LINKS,
            f"{source_checkout.directory}/{path.rstrip('/')}",
            path.rstrip("/"),
        )
        for path in source_checkout.included.paths
    ]


async def make_plan(
    git: Git, source_checkout: SourceCheckout, files: Inventory, assets_path: str | None
) -> Plan:
    """Plan the setup of the checkout whose inventory is `files`.

    Passing the source checkout's own inventory validates the configs before a worktree is made.
    """
    if assets_path and not os.path.isdir(assets_path):
        hint = "give a folder that exists, or leave the path out"
        raise Failure(Code.ASSETS_MISSING, f"there is no folder of assets at {assets_path}", hint)
    configs = [
        await read_in_thread(read_config, file, os.path.dirname(path))
        for path in _config_paths(source_checkout.files, files)
        if (file := await _config_file_to_read(git, source_checkout.files, files, path))
    ]
    if not (assets_path or any(config.lists_assets for config in configs)):
        return await infer_plan(git, source_checkout, files, configs)
    return await read_in_thread(
        _Planner(git, source_checkout, files, assets_path).plan, configs, []
    )


async def infer_plan(
    git: Git,
    source_checkout: SourceCheckout,
    files: Inventory,
    configs: Sequence[WorktreeConfig] = (),
) -> Plan:
    """Plan the setup by inference. The given configs are ones that list no assets."""
    ignored = (
        await inference.ignored_assets(git, source_checkout.files) if source_checkout.files else []
    )
    return await read_in_thread(
        lambda: _Planner(git, source_checkout, files, None).plan(list(configs), ignored)
    )


def _config_paths(*checkouts: Inventory | None) -> list[str]:
    """Return the relative path of each config in any of the checkouts, except for samples."""
    found = {path for files in checkouts if files for path in files.named(CONFIG_NAME)}
    return shallowest_first(path for path in found if not is_sample(path))


async def _config_file_to_read(
    git: Git, source_files: Inventory | None, files: Inventory, path: str
) -> str | None:
    """Return the file to read for the config at `path`, or None if neither checkout's applies.

    The branch's own version is used if the branch has one. Otherwise the source checkout's version
    is used, with its uncommitted edits.
    """
    own_file = f"{files.root}/{path}"
    source_file = f"{source_files.root}/{path}" if source_files else ""
    if not os.path.lexists(own_file):
        applies = os.path.lexists(source_file) and os.path.isdir(os.path.dirname(own_file))
        return source_file if applies else None
    if (
        not source_files
        or path not in source_files.changed
        or own_file == source_file
        or not os.path.lexists(source_file)
    ):
        return own_file
    committed = await git.read(
        source_files.location, "cat-file", "--filters", f"HEAD:{path}", ok=(0, 128)
    )
    branch_left_it_alone = committed.stdout == await read_in_thread(read_limited, own_file)
    return source_file if branch_left_it_alone else own_file


class _Planner:
    """Turns parsed configs, or inferred assets, into the plan for one checkout.

    The methods do blocking I/O.
    """

    def __init__(
        self, git: Git, source_checkout: SourceCheckout, files: Inventory, assets_path: str | None
    ) -> None:
        self._git, self._source_checkout = git, source_checkout
        self._files, self._assets_path = files, assets_path
        self._sibling = inference.find_sibling_folder(source_checkout.project)
        self._warnings = source_checkout.included.warnings_for(files.root)

    def plan(self, configs: list[WorktreeConfig], ignored: list[tuple[str, bool]]) -> Plan:
        self._warnings += [warning for config in configs for warning in config.warnings]
        lists_assets = any(config.lists_assets for config in configs)
        configured = [asset for config in configs for asset in self._assets_of(config)]
        _refuse_assets_beneath_links(configured)
        included = included_assets(self._source_checkout)
        if self._assets_path:
            names = (name for name in names_in(self._assets_path) if name != ".git")
            found = [
                Asset(PlacementMethod.MIRROR, f"{self._assets_path}/{name}", name) for name in names
            ]
        else:
            found = [] if lists_assets else list(self._inferred_assets(ignored))
        for path in self._files.named(MISSPELT_CONFIG_NAME):
            if not is_sample(path):
                self._warnings.append(f"{path} is not read: the file's name is {CONFIG_NAME}")
        environments = self._environments(configs)
        # If two assets have the same path, the first one wins.
        assets = [*configured, *included, *found, *self._go_workspaces(environments)]
        self._name_settings_left_out(assets)
        return Plan(
            mode="path" if self._assets_path else "config" if lists_assets else "inference",
            configs=[config.file for config in configs],
            assets=assets,
            environments=environments,
            skips_backlog=any(config.skips_backlog for config in configs),
            warnings=self._warnings,
        )

    def _name_settings_left_out(self, assets: list[Asset]) -> None:
        """Warn of each file, such as `.env.test`, that programs load only in the main checkout."""
        source_files, root = self._source_checkout.files, self._files.root
        if source_files is None:
            return
        planned = {asset.path for asset in assets}

        def missing(paths: list[str]) -> list[str]:
            return [
                path
                for path in inference.automatically_loaded_files(source_files.root, paths)
                if planned.isdisjoint(path_and_parents(path))
                and not os.path.lexists(f"{root}/{path}")
                and os.path.isdir(os.path.dirname(f"{root}/{path}"))
            ]

        def is_surprising(path: str) -> bool:
            # A list without `.env` is a choice. With `.env` but not `.env.test`, tests would run
            # on the settings for development.
            folder, name = os.path.split(path)
            dotenv = join_relative(folder, ".env")
            return not name.startswith(".env") or dotenv in planned or self._files.tracks(dotenv)

        if unlisted := list(filter(is_surprising, missing(source_files.ignored))):
            self._warnings.append(
                f"left out {abbreviated_list(unlisted)}, which programs load in the main checkout: "
                f"list what this worktree needs in {INCLUDE_NAME}, or under `assets.copy` in "
                f"{CONFIG_NAME}"
            )
        if (
            (ENVRC in source_files.ignored or ENVRC in source_files.untracked)
            and ENVRC not in planned
            and not os.path.lexists(f"{root}/{ENVRC}")
            and not has_only_our_lines(read_text(f"{source_files.root}/{ENVRC}") or "")
        ):
            self._warnings.append(
                f"left out the main checkout's own {ENVRC}, which may set paths into that "
                f"checkout: to have it copied, ignore it and list it in {INCLUDE_NAME}"
            )
        already_named = self._source_checkout.included.not_ignored
        if not_ignored := [p for p in missing(source_files.untracked) if p not in already_named]:
            self._warnings.append(not_ignored_warning(not_ignored))

    def _inferred_assets(self, ignored: list[tuple[str, bool]]) -> Iterator[Asset]:
        in_sibling = list(inference.assets_in(self._sibling)) if self._sibling else []
        for source, found in (
            (self._sibling, in_sibling),
            (self._source_checkout.directory, ignored),
        ):
            for path, is_link in found:
                # Skip a sibling folder's asset if the worktree has no folder to put it in. Such an
                # asset belongs to some other project.
                parent = f"{self._files.root}/{os.path.dirname(path)}"
                if source != self._sibling or os.path.isdir(parent):
                    method = PlacementMethod.LINK if is_link else PlacementMethod.COPY
                    yield Asset(method, f"{source}/{path}", path)

    def _assets_of(self, config: WorktreeConfig) -> Iterator[Asset]:
        sources = self._source_folders(config)
        for method, entries, folders in (
            (PlacementMethod.LINK, config.links, sources),
            (PlacementMethod.COPY, config.copies, sources),
            (PlacementMethod.LINK, config.root_links, [self._source_checkout.directory]),
        ):
            for entry in entries:
                self._destination(config, entry, entry.path)
                found = [
                    (folder, name)
                    for folder in folders
                    for name in _expand_pattern(folder, entry.path)
                ]
                if not found:
                    where = " or ".join(folders)
                    self._warnings.append(f"{entry.position}: there is no {entry.path} in {where}")
                for folder, name in found:
                    source = os.path.normpath(f"{folder}/{name}")
                    yield Asset(
                        method, source, self._destination(config, entry, name), entry.position
                    )

    def _source_folders(self, config: WorktreeConfig) -> list[str]:
        """Return the folders in which to look for a config's assets, in order of preference."""
        if self._assets_path:
            return [join_relative(self._assets_path, config.directory)]
        config_folder = join_relative(self._source_checkout.directory, config.directory)
        if config.source is None:
            if self._sibling:
                return [join_relative(self._sibling, config.directory), config_folder]
            return [config_folder]
        source = os.path.realpath(
            os.path.join(config_folder, expand_path(self._git, config.source.path))
        )
        if not os.path.isdir(source):
            raise Failure(
                Code.ASSETS_MISSING,
                f"{config.source.position}: there is no folder at {source}",
                f"create that folder, or correct the path, which is relative to {config_folder}",
            )
        return [source]

    def _path_in_worktree(self, config: WorktreeConfig, entry: ConfigPath, name: str) -> str:
        """Return `name` relative to the worktree's root. Raise if it is outside, or in `.git`."""
        path = os.path.normpath(os.path.join(config.directory, name))
        if path.partition("/")[0] in ("", "..") or name.partition("/")[0] == "~":
            raise invalid(entry.position, f"{name} is outside the worktree", _STAY_INSIDE_HINT)
        if ".git" in path.lower().split("/"):
            raise invalid(entry.position, f"{name} is among git's own files", _STAY_INSIDE_HINT)
        return "" if path == "." else path

    def _resolve_links(self, entry: ConfigPath, directory: str) -> str:
        """Return `directory` with its links resolved. Raise if they lead out of the worktree."""
        root = self._files.root
        real = os.path.realpath(f"{root}/{directory}")
        if is_within(real, root) and ".git" not in real[len(root) :].lower().split("/"):
            return real[len(root) + 1 :]
        # When the configs are validated against the source checkout, its untracked links do not
        # matter, because they will not be in the new worktree.
        is_source = self._files is self._source_checkout.files
        if is_source and not any(map(self._files.tracks, path_and_parents(directory))):
            return directory
        problem = f"{entry.path} leaves the worktree by a link, to {real}"
        raise invalid(entry.position, problem, _STAY_INSIDE_HINT)

    def _destination(self, config: WorktreeConfig, entry: ConfigPath, name: str) -> str:
        """Return the validated path in the worktree for the asset that a config calls `name`."""
        path = self._path_in_worktree(config, entry, name)
        if "**" in entry.path:
            hint = f"put patterns with `**` in a {INCLUDE_NAME} file instead"
            raise invalid(entry.position, f"{name}: `**` is not supported here", hint)
        if is_within(config.directory, path) or not path:
            raise invalid(
                entry.position,
                f"{name} is the project itself",
                "list the files or folders inside it instead",
            )
        parent, _, last = path.rpartition("/")
        return join_relative(self._resolve_links(entry, parent), last)

    def _environments(self, configs: list[WorktreeConfig]) -> list[tuple[str, ProjectType]]:
        if any(config.environments is not None for config in configs):
            listed = (
                project
                for config in configs
                for entry, project_type in config.environments or ()
                for project in self._projects_of_entry(config, entry, project_type)
            )
            return list(dict.fromkeys(listed))
        found = inference.projects_in(self._files)
        if left_out := [directory for directory, _ in found[inference.MAX_ENVIRONMENTS :]]:
            self._warnings.append(
                "too many projects to guess at, so these were left out: "
                f"{abbreviated_list(left_out)}; "
                f"list those you need under `environments` in {CONFIG_NAME}"
            )
        return found[: inference.MAX_ENVIRONMENTS]

    def _is_submodule(self, path: str) -> bool:
        folder = f"{self._files.root}/{path}"
        is_gitlink = self._files.tracks(path) and os.path.isdir(folder)
        return not os.path.islink(folder) and (is_gitlink or os.path.lexists(f"{folder}/.git"))

    def _go_workspaces(self, environments: list[tuple[str, ProjectType]]) -> Iterator[Asset]:
        """Yield a copy of each untracked `go.work` and `go.work.sum`, if there is a Go project.

        In a worktree inside the main checkout that has no `go.work` of its own, go would find the
        main checkout's file and build the main checkout's code.
        """
        source_files = self._source_checkout.files
        if source_files and any(project_type is ProjectType.GO for _, project_type in environments):
            for path in source_files.named("go.work", "go.work.sum"):
                if not (source_files.tracks(path) or self._files.tracks(path)):
                    yield Asset(PlacementMethod.COPY, f"{source_files.root}/{path}", path)

    def _projects_of_entry(
        self, config: WorktreeConfig, entry: ConfigPath, project_type: ProjectType | None
    ) -> list[tuple[str, ProjectType]]:
        """Return the folder and type of each project that one entry of `environments` names."""
        directory = self._resolve_links(entry, self._path_in_worktree(config, entry, entry.path))
        full_path = join_relative(self._files.root, directory)
        if submodule := next(filter(self._is_submodule, path_and_parents(directory)), None):
            folder = shell_word(f"{self._files.root}/{submodule}")
            self._warnings.append(
                f"{entry.position}: {submodule} is a repository of its own, so it was left alone; "
                f"to set it up: worktreectl -C {folder} setup ."
            )
            return []
        if os.path.isdir(full_path):
            types = [project_type] if project_type else inference.project_types_in(full_path)
            if not types:
                problem = f"nothing in {entry.path} shows what kind of project it is"
                raise invalid(entry.position, problem, f"give its `type`: {', '.join(ProjectType)}")
            return [(directory, each) for each in types]
        if project_type is None and entry.path.lower() in list(ProjectType):
            return [(config.directory, ProjectType(entry.path.lower()))]
        if os.path.isdir(f"{self._source_checkout.directory}/{directory}"):
            self._warnings.append(f"{entry.position}: this worktree has no {directory} to install")
            return []
        parent = os.path.dirname(full_path)
        names = [n for n in names_in(parent) if n != ".git" and os.path.isdir(f"{parent}/{n}")]
        if not project_type:
            names += list(ProjectType)
        guess = suggestion_for(os.path.basename(full_path), names)
        problem = f"there is no folder {entry.path}{guess}"
        raise invalid(
            entry.position, problem, "paths are relative to the folder that holds the config"
        )


def _expand_pattern(folder: str, name: str) -> list[str]:
    """Return `name` if it exists in `folder`, or else the paths that it matches as a pattern."""
    if os.path.exists(os.path.normpath(f"{folder}/{name}")):
        return [name]
    matches = glob.glob(name, root_dir=folder, include_hidden=True)
    return sorted(match for match in matches if ".git" not in match.split("/"))


def _refuse_assets_beneath_links(assets: list[Asset]) -> None:
    links = {asset.path: asset for asset in assets if asset.method is PlacementMethod.LINK}
    for asset in assets:
        for link in filter(None, map(links.get, path_and_parents(os.path.dirname(asset.path)))):
            problem = f"{asset.path} would leave the worktree by the link {link.path}"
            raise invalid(
                asset.position,
                problem,
                "either link the whole folder or list paths inside it, but not both",
            )
