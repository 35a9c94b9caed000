"""What a project with no config probably needs."""

import fnmatch
import os
from collections.abc import Iterator

from worktreed.base.paths import beneath, names_in, upward
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.runner import Git
from worktreed.provision.config import ProjectType
from worktreed.provision.inventory import Inventory, in_order, is_live
from worktreed.provision.projects import MARKERS, is_left_out_crate, workspace_of

MAX_ENVIRONMENTS = 32

_SHARED = frozenset("data inputs fixtures models weights cache".split())
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore", "readme")
_LITTER = ("__pycache__", ".pyc", ".DS_Store")
_OTHER_PEOPLES = frozenset("node_modules vendor third_party testdata .venv".split())
_SIBLING_DEPTH = 3


def _is_local_file(name: str) -> bool:
    return name in (".env", ".env.local") or fnmatch.fnmatchcase(name, "config*.local*")


def sibling_assets(project: str) -> str | None:
    """Blocks."""
    parent, name = os.path.split(project)
    candidates = (
        f"{parent}/{folder}" for folder in (f"{name}-assets", "assets", f".{name}-assets")
    )
    return next((path for path in candidates if os.path.isdir(path) and path != project), None)


def assets_in(sibling: str, directory: str = "") -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is to be linked. Blocks."""
    here = beneath(sibling, directory)
    for name in names_in(here) if os.access(here, os.R_OK | os.X_OK) else ():
        path = beneath(directory, name)
        if not os.path.isdir(f"{here}/{name}"):
            if _is_local_file(name):
                yield path, False
        elif name in _SHARED:
            yield path, True
        elif path.count("/") < _SIBLING_DEPTH and name not in (".git", *_OTHER_PEOPLES):
            yield from assets_in(sibling, path)


async def ignored_assets(git: Git, main: Inventory) -> list[tuple[str, bool]]:
    """Each path, and whether it is to be linked."""
    found: dict[str, bool] = {}
    holders = set()
    for entry in main.ignored:
        path = entry.rstrip("/")
        parent, _, name = path.rpartition("/")
        if _is_shared(main.root, path):
            found[path] = True
        elif _is_local_file(name) and path == entry:
            found[path] = False
        elif not name.endswith(_LITTER):
            holders.add(next((up for up in upward(parent) if _is_shared(main.root, up)), ""))
    holders.discard("")
    # A folder of source code may well be called `models`, and hold something generated.
    by_rule = await ignored_among(git, main.location, [f"{f}/any" for f in holders], TrackedPaths())
    for folder in holders:
        names = [os.path.basename(path).lower() for path in main.tracked_beneath(folder)]
        is_held_open = names and all(name.startswith(_PLACEHOLDERS) for name in names)
        if f"{folder}/any" in by_rule or is_held_open:
            found[folder] = True
    return [(path, found[path]) for path in in_order(found)]


def _is_shared(root: str, path: str) -> bool:
    """Not a tool's own, such as `.yarn/cache` or `tmp/cache`, which it prunes or compiles into."""
    parent, _, name = path.rpartition("/")
    return (
        name in _SHARED
        and not any(part[:1] == "." or part in _OTHER_PEOPLES for part in parent.split("/"))
        and os.path.isdir(f"{root}/{path}")
        and (name != "cache" or not parent or bool(kinds_in(f"{root}/{parent}")))
    )


def kinds_in(directory: str) -> list[ProjectType]:
    """Blocks."""
    found = (kind for name, kind in MARKERS.items() if os.path.isfile(f"{directory}/{name}"))
    return list(dict.fromkeys(found))


def projects_in(checkout: Inventory) -> list[tuple[str, ProjectType]]:
    """A workspace stands for its members. Blocks."""
    markers = (path for path in checkout.named(*MARKERS) if path not in checkout.ignored)
    directories = {
        os.path.dirname(path)
        for path in markers
        if is_live(path) and _OTHER_PEOPLES.isdisjoint(path.split("/"))
    }
    return [
        (directory, kind)
        for directory in in_order(directories)
        for kind in kinds_in(beneath(checkout.root, directory))
        if workspace_of(checkout.root, directory, kind) == directory
        and not (kind is ProjectType.RUST and is_left_out_crate(checkout.root, directory))
    ]
