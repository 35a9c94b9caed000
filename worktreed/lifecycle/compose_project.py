"""Gives each worktree its own Docker Compose project. Everything here does blocking I/O.

Compose names a project after COMPOSE_PROJECT_NAME, else that variable in `.env`, else the `name` in
its file, else the folder. The first three are usually the same in every checkout, and two
repositories can have folders of one name, so `docker compose down` would stop another's containers.

The name is stored in the worktree's git directory. It must never change afterwards, because Compose
finds containers and volumes by it.
"""

import contextlib
import glob
import hashlib
import os
import re
from dataclasses import dataclass

import msgspec

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import Failure
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text
from worktreed.base.text import shell_word
from worktreed.base.wire import to_json
from worktreed.git.worktrees import Worktree, admin_directories
from worktreed.store.formats import Versioned, parse_versioned
from worktreed.store.registry import Registry

COMPOSE_VARIABLE = "COMPOSE_PROJECT_NAME"
# Compose looks for these, in this order.
COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
FORMAT = 1
_STORED_FILE = "worktreed-compose.json"
_VALUE = r"[ \t]*(.*?)[ \t\r]*(?:[ \t]#.*)?$"
_ASSIGNMENT = re.compile(rf"^[^#\n]*?\b{COMPOSE_VARIABLE}[ \t]*[=:](?!-){_VALUE}", re.MULTILINE)
_NAME_KEY = re.compile(rf"^\ufeff?[\"']?name[\"']?[ \t]*:{_VALUE}", re.MULTILINE)
_DIFFERS_BY_WORKTREE = re.compile(r"\$.*(WORKTREE_(PORT_OFFSET|ID|PATH)|PWD|pwd|--show-toplevel)")
_OWN_DEFAULT = re.compile(rf"\$\{{{COMPOSE_VARIABLE}:?-([\w-]+)\}}")
_VALID_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")
_MAX_FILE_BYTES, _MAX_LINE_LENGTH = 1 << 20, 1000
# Compose adds a service's name to make a host name, which may have 63 characters.
_MAX_PART_LENGTH = 16


class ComposeProject(Versioned):
    """The content of worktreed-compose.json."""

    name: str
    # Before the worktree had `name`, it shared this project with another checkout.
    former: str | None = None
    # This is where the file was written. It tells a repository that was copied from one that moved.
    git_dir: str = ""


@dataclass(frozen=True, slots=True)
class ConfiguredName:
    """A project name as it is written in one of a checkout's own files."""

    text: str
    file: str

    @property
    def differs_by_worktree(self) -> bool:
        return bool(_DIFFERS_BY_WORKTREE.search(self.text))


def configured_name(root: str) -> ConfiguredName | None:
    """Return the name that the checkout's own files give its project, if they give one."""
    overrides = (file.replace(".", ".override.") for file in COMPOSE_FILES)
    present = set(os.listdir(root))
    for file in (".envrc.local", ".envrc", ".env", *overrides, *COMPOSE_FILES):
        if file in present:
            pattern = _ASSIGNMENT if file.startswith(".env") else _NAME_KEY
            with contextlib.suppress(OSError):
                text = read_text(f"{root}/{file}", _MAX_FILE_BYTES) or ""
                lines = (
                    line for line in reversed(text.split("\n")) if len(line) < _MAX_LINE_LENGTH
                )
                last = next(filter(None, map(pattern.match, lines)), None)
                if last and (value := last[1].strip("\"'")):
                    return ConfiguredName(_OWN_DEFAULT.sub(r"\1", value), file)
    return None


def stored_project(worktree: Worktree, repo_name: str) -> ComposeProject | None:
    """Return the worktree's project, if it has one. The copy of a worktree is given a new one."""
    project = _read_project(worktree.git_dir)
    if project and project.git_dir != worktree.git_dir:
        if _read_project(project.git_dir) == project:
            project = new_project(worktree, repo_name)
        # In a sandbox the file cannot be written, and the next call comes to the same name.
        with contextlib.suppress(OSError):
            store_project(worktree.git_dir, project)
    return project


def _read_project(git_dir: str) -> ComposeProject | None:
    file = f"{git_dir}/{_STORED_FILE}"
    with contextlib.suppress(ValueError):
        project = parse_versioned(file, read_text(file) or "", ComposeProject, FORMAT)
        return project if _VALID_NAME.fullmatch(project.name) else None
    return None


def store_project(git_dir: str, project: ComposeProject) -> None:
    project = msgspec.structs.replace(project, git_dir=git_dir)
    with folder_lock(git_dir):
        write_own_file(f"{git_dir}/{_STORED_FILE}", to_json(project).encode(), durable=False)


def new_project(worktree: Worktree, repo_name: str) -> ComposeProject:
    """Return a project such as `shop-login-3fa2c1`, which no other checkout has."""
    parts = (re.sub(r"[^a-z0-9]+", "-", each.lower()) for each in (repo_name, worktree.id))
    identity = os.fsencode(f"{worktree.git_dir}\0{worktree.token}")
    digest = hashlib.sha256(identity).hexdigest()[:6]
    shortened = (part.strip("-")[:_MAX_PART_LENGTH].rstrip("-") for part in parts)
    return ComposeProject(FORMAT, "-".join(filter(None, (*shortened, digest))))


def project_of_existing(
    worktree: Worktree, repo_name: str, main_root: str | None
) -> ComposeProject | None:
    """Choose the project of a worktree that git, or an earlier release, made.

    Its containers may be running, so it keeps the name that it has had unless another checkout has
    that name too. Return None if nothing shows that it uses Compose.
    """
    root = worktree.path
    if configured := configured_name(root):
        name = configured.text
        in_main = main_root and os.path.isdir(main_root) and configured_name(main_root)
        is_shared = isinstance(in_main, ConfiguredName) and in_main.text == name
    elif _has_compose_file(root):
        name, is_shared = _folder_project(root), has_namesake(worktree)
    elif nested := sorted(glob.glob("*/*compose*.y*ml", root_dir=root, include_hidden=True)):
        folder = f"{root}/{os.path.dirname(nested[0])}"
        configured = configured_name(folder)
        name, is_shared = configured.text if configured else _folder_project(folder), True
    else:
        return None
    if _VALID_NAME.fullmatch(name) and not is_shared:
        return ComposeProject(FORMAT, name)
    return ComposeProject(FORMAT, new_project(worktree, repo_name).name, name or None)


def _folder_project(folder: str) -> str:
    """Return the name that Compose gives the project in this folder by default."""
    return re.sub(r"[^a-z0-9_-]", "", os.path.basename(folder).lower()).lstrip("_-")


def has_namesake(worktree: Worktree) -> bool:
    """Return whether another checkout, of any known repository, has a folder of the same name."""
    name, paths = _folder_project(worktree.path), set()
    with contextlib.suppress(Failure, OSError):
        for entry in Registry().entries():
            paths |= {entry.path, *admin_directories(entry.git_dir)}
    others = paths - {worktree.path}
    return any(_folder_project(path) == name and os.path.isdir(path) for path in others)


def former_project_warnings(worktree: Worktree, project: ComposeProject) -> list[str]:
    if not (former := project.former):
        return []
    return [
        f"{worktree.id} now has its own Compose project, {project.name}, because another checkout "
        f"also uses {former}. Containers that it started as {former} are left running, and their "
        f"volumes stay. To see them: docker compose -p {shell_word(former)} ps"
    ]


def shared_name_warnings(worktree: Worktree, name: str | None) -> list[str]:
    """Warn if Compose, run without the worktree's variables, would use another's project."""
    root = worktree.path
    if name is None:
        return []
    if configured := configured_name(root):
        shared, cause = configured.text, f"{configured.file} names it in every checkout"
    elif _has_compose_file(root) and has_namesake(worktree):
        shared, cause = _folder_project(root), "another checkout has a folder of that name"
    else:
        return []
    if shared == name:
        return []
    return [
        f"a plain `docker compose` in {worktree.id} shares the project {shared}, because {cause}. "
        f"For its own, {name}, use: worktreectl run {shell_word(worktree.id)} -- docker compose ..."
    ]


def _has_compose_file(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{file}") for file in COMPOSE_FILES)
