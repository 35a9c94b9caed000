"""Guesses the assets and the environments of a project whose config does not list them.

An asset is an untracked file or folder that each worktree needs: local settings such as `.env` are
copied, and large folders such as `data` are linked. Assets are looked for in a sibling folder
beside the repository, and among the source checkout's ignored files. An environment is a folder
with dependencies to install, and is recognised by a file such as `package.json`.
"""

import fnmatch
import os
import re
from collections.abc import Iterator

from worktreed.base.paths import join_relative, names_in, path_and_parents
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.runner import Git
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk
from worktreed.provision.config import ProjectType
from worktreed.provision.inventory import Inventory, is_sample, shallowest_first
from worktreed.provision.projects import MARKER_FILES, is_excluded_crate, workspace_of

MAX_ENVIRONMENTS = 32

_SHARED_FOLDER_NAMES = frozenset("data inputs fixtures models weights cache".split())
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore", "readme")
_JUNK_SUFFIXES = ("__pycache__", ".pyc", ".DS_Store")
_THIRD_PARTY_FOLDERS = frozenset("node_modules vendor third_party testdata .venv".split())
_MAX_SIBLING_DEPTH = 3
_PACKAGE_MANAGER_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml")
# This matches the names of examples, templates and backups, as `dotenv.bash` does.
_UNUSED_DOTENV = re.compile(
    r"[._-](example|sample|template)|(\.(tmpl|tpl|dist|schema|bak|backup|old|orig|sw.)|~)$"
)


def is_loaded_automatically(name: str) -> bool:
    """Return whether a dotenv loader or a package manager reads a file of this name unasked."""
    is_dotenv = name == ".env" or (name.startswith(".env.") and not _UNUSED_DOTENV.search(name))
    return is_dotenv or name in _PACKAGE_MANAGER_SETTINGS


def _is_local_settings_file(name: str) -> bool:
    return is_loaded_automatically(name) or fnmatch.fnmatchcase(name, "config*.local*")


def may_be_asset(ignored_path: str) -> bool:
    """Return False if `ignored_assets` is sure to make nothing of a path with this name."""
    parts = ignored_path.rstrip("/").split("/")
    return _is_local_settings_file(parts[-1]) or not _SHARED_FOLDER_NAMES.isdisjoint(parts)


def automatically_loaded_files(root: str, paths: list[str]) -> list[str]:
    """Return the files among `paths` that programs read unasked. This does blocking I/O."""
    return [
        path
        for path in paths
        if is_loaded_automatically(os.path.basename(path))
        and not is_sample(path)
        and _THIRD_PARTY_FOLDERS.isdisjoint(path.split("/"))
        and os.path.isfile(f"{root}/{path}")
        and not is_placeholder_on_disk(root, path)
    ]


def find_sibling_folder(project: str) -> str | None:
    """Return the folder of assets beside the repository, such as `../shop-assets`, or None.

    This function does blocking I/O.
    """
    parent, name = os.path.split(project)
    candidates = (
        f"{parent}/{folder}" for folder in (f"{name}-assets", "assets", f".{name}-assets")
    )
    return next((path for path in candidates if os.path.isdir(path) and path != project), None)


def assets_in(sibling: str, directory: str = "") -> Iterator[tuple[str, bool]]:
    """Yield each asset's path in the sibling folder, with True to link it or False to copy it.

    This function does blocking I/O.
    """
    folder = join_relative(sibling, directory)
    for name in names_in(folder) if os.access(folder, os.R_OK | os.X_OK) else ():
        path = join_relative(directory, name)
        if not os.path.isdir(f"{folder}/{name}"):
            if _is_local_settings_file(name):
                yield path, False
        elif name in _SHARED_FOLDER_NAMES:
            yield path, True
        elif path.count("/") < _MAX_SIBLING_DEPTH and name not in (".git", *_THIRD_PARTY_FOLDERS):
            yield from assets_in(sibling, path)


async def ignored_assets(git: Git, checkout: Inventory) -> list[tuple[str, bool]]:
    """Return each ignored path that is an asset, with True to link it or False to copy it."""
    found: dict[str, bool] = {}
    candidates = set()
    for entry in checkout.ignored:
        path = entry.rstrip("/")
        parent, _, name = path.rpartition("/")
        if _is_shared_folder(checkout.root, path):
            found[path] = True
        elif _is_local_settings_file(name) and path == entry:
            found[path] = False
        elif not name.endswith(_JUNK_SUFFIXES):
            candidates.add(
                next(
                    (up for up in path_and_parents(parent) if _is_shared_folder(checkout.root, up)),
                    "",
                )
            )
    candidates.discard("")
    # A folder of source code may well be called `models` and hold a generated file. So a folder
    # that merely contains ignored files is linked only if a rule would ignore any new file in it,
    # or if its only tracked files are placeholders such as `.gitkeep`.
    ignored_probes = await ignored_among(
        git, checkout.location, [f"{f}/any" for f in candidates], TrackedPaths()
    )
    for folder in candidates:
        names = [os.path.basename(path).lower() for path in checkout.tracked_beneath(folder)]
        has_only_placeholders = names and all(name.startswith(_PLACEHOLDERS) for name in names)
        if f"{folder}/any" in ignored_probes or has_only_placeholders:
            found[folder] = True
    return [(path, found[path]) for path in shallowest_first(found)]


def _is_shared_folder(root: str, path: str) -> bool:
    """Return whether `path` is a folder of data that all worktrees can share through a link.

    A tool's own folder, such as `.yarn/cache` or `tmp/cache`, is not shared, because the tool
    prunes it or compiles into it.
    """
    parent, _, name = path.rpartition("/")
    return (
        name in _SHARED_FOLDER_NAMES
        and not any(part[:1] == "." or part in _THIRD_PARTY_FOLDERS for part in parent.split("/"))
        and os.path.isdir(f"{root}/{path}")
        and (name != "cache" or not parent or bool(project_types_in(f"{root}/{parent}")))
    )


def project_types_in(directory: str) -> list[ProjectType]:
    """Return the project types whose marker files, such as `go.mod`, are in `directory`.

    This function does blocking I/O.
    """
    found = (
        project_type
        for name, project_type in MARKER_FILES.items()
        if os.path.isfile(f"{directory}/{name}")
    )
    return list(dict.fromkeys(found))


def projects_in(checkout: Inventory) -> list[tuple[str, ProjectType]]:
    """Return the folder and the type of each project in the checkout.

    A workspace is listed in place of its members. This function does blocking I/O.
    """
    markers = (path for path in checkout.named(*MARKER_FILES) if path not in checkout.ignored)
    directories = {
        os.path.dirname(path)
        for path in markers
        if not is_sample(path) and _THIRD_PARTY_FOLDERS.isdisjoint(path.split("/"))
    }
    return [
        (directory, project_type)
        for directory in shallowest_first(directories)
        for project_type in project_types_in(join_relative(checkout.root, directory))
        if workspace_of(checkout.root, directory, project_type) == directory
        and not (project_type is ProjectType.RUST and is_excluded_crate(checkout.root, directory))
    ]
