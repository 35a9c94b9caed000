"""Chooses the commands that install a project's dependencies.

None of these commands may rewrite the project's lock file. Everything here does blocking I/O, so
async code calls it in a thread.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from worktreed.base.nested_values import value_at
from worktreed.base.paths import join_relative, read_text
from worktreed.base.programs import find_program
from worktreed.lifecycle.project_programs import NODE_MODULES, VENV
from worktreed.provision.config import ProjectType
from worktreed.provision.projects import (
    LOCK_FILES,
    enclosing_workspaces,
    read_manifest,
    strings,
    tools_with_lock_files,
    workspace_of,
)

# This gives the folder that receives the installed packages, for the types of project that keep
# them inside the project.
PACKAGE_FOLDERS = {ProjectType.PYTHON: VENV, ProjectType.NODE: NODE_MODULES}
REQUIREMENTS = ("requirements.txt", "requirements.dev.txt", "requirements-dev.txt")

# A Python project's extras and dependency groups with these names are installed too.
_TEST_GROUP_NAMES = ("dev", "test", "tests")
_NODE_TOOLS = ("pnpm", "yarn", "bun", "npm")
_COMMANDS_THAT_WRITE_NO_LOCK = {("npm", "install"), ("npm", "ci"), ("uv", "pip"), ("uv", "venv")}


@dataclass(frozen=True, slots=True)
class InstallCommands:
    """The commands that install one project, the folder to run them in, and extra variables."""

    directory: str
    # This folder holds the lock file.
    workspace: str
    steps: list[list[str]]
    env: dict[str, str] = field(default_factory=dict)


def install_commands_for(
    root: str, directory: str, project_type: ProjectType, search_path: str
) -> InstallCommands:
    folder = join_relative(root, directory)
    workspace = join_relative(root, workspace_of(root, directory, project_type))
    tools = tools_with_lock_files(workspace, project_type)
    if project_type is ProjectType.PYTHON:
        return _python_commands(
            folder, workspace, tools, lambda name: find_program(name, search_path)
        )
    if project_type is ProjectType.NODE:
        in_a_workspace = any(True for _ in enclosing_workspaces(root, directory, project_type))
        return InstallCommands(
            workspace, workspace, [_node_command(workspace, tools, in_a_workspace)]
        )
    if project_type is ProjectType.RUST:
        fetch = ["cargo", "fetch", "--locked"] if tools else ["cargo", "fetch"]
        return InstallCommands(folder, workspace, [fetch])
    if project_type is ProjectType.GO:
        return InstallCommands(folder, folder, [["go", "mod", "download"]])
    return InstallCommands(
        folder, folder, [["bundle", "install"]], {"BUNDLE_FROZEN": "true"} if tools else {}
    )


def lock_files(commands: InstallCommands, project_type: ProjectType) -> list[str]:
    return [f"{commands.workspace}/{name}" for name in LOCK_FILES[project_type]]


def lock_files_created_by(commands: InstallCommands, project_type: ProjectType) -> list[str]:
    """Return the lock files that these commands write in a project that has none."""
    tools = {
        step[0] for step in commands.steps if tuple(step[:2]) not in _COMMANDS_THAT_WRITE_NO_LOCK
    }
    return [
        f"{commands.workspace}/{name}"
        for name, tool in LOCK_FILES[project_type].items()
        if tool in tools
    ]


def _python_commands(
    folder: str, workspace: str, tools: list[str], find_tool: Callable[[str], object]
) -> InstallCommands:
    pyproject = read_manifest(f"{folder}/pyproject.toml")
    extras = [
        n for n in _TEST_GROUP_NAMES if value_at(pyproject, "project", "optional-dependencies", n)
    ]
    groups = [name for name in _TEST_GROUP_NAMES if value_at(pyproject, "dependency-groups", name)]
    extra_flags = [f"--extra={name}" for name in extras]
    group_flags = [f"--group={name}" for name in groups]
    has_members = value_at(pyproject, "tool", "uv", "workspace") is not None
    if "uv" in tools or (not tools and (has_members or workspace != folder)):
        sync = ["uv", "sync"]
        if tools:
            sync.append("--frozen")
        # --inexact keeps the packages that someone has added by hand since the last setup.
        sync += ["--inexact", *extra_flags, *group_flags]
        if has_members:
            sync.append("--all-packages")
        return InstallCommands(
            folder, workspace, [sync], {"UV_PROJECT_ENVIRONMENT": f"{folder}/{VENV}"}
        )
    # Only poetry can read the dependencies in `[tool.poetry]`. pip can install such a project only
    # if it is a package, which pip then has poetry build, and even then without its groups.
    poetry = value_at(pyproject, "tool", "poetry")
    poetry_groups = [name for name in _TEST_GROUP_NAMES if value_at(poetry, "group", name)]
    if (
        "poetry" in tools
        or (poetry and not _is_package(folder, pyproject))
        or (poetry_groups and find_tool("poetry"))
    ):
        install = ["poetry", "install", "--no-interaction"]
        install += [
            f"--extras={name}"
            for name in _TEST_GROUP_NAMES
            if name in extras or value_at(poetry, "extras", name)
        ]
        install += [
            f"--with={name}"
            for name in poetry_groups
            if value_at(poetry, "group", name, "optional")
        ]
        env = {"POETRY_VIRTUALENVS_CREATE": "true", "POETRY_VIRTUALENVS_IN_PROJECT": "true"}
        return InstallCommands(folder, workspace, [install], env)

    with_uv = bool(find_tool("uv"))
    install_args = [f"-r{name}" for name in REQUIREMENTS if os.path.isfile(f"{folder}/{name}")]
    requirements: list[str] = []
    if _is_package(folder, pyproject):
        install_args += ["-e", f".[{','.join(extras)}]" if extras else "."]
    elif with_uv and value_at(pyproject, "project"):
        install_args += ["-rpyproject.toml", *extra_flags]
    else:
        requirements += strings(value_at(pyproject, "project", "dependencies"))
        for name in extras:
            requirements += strings(value_at(pyproject, "project", "optional-dependencies", name))
    if with_uv:
        install_args += group_flags
    else:
        requirements += [
            r for name in groups for r in strings(value_at(pyproject, "dependency-groups", name))
        ]
    if requirements:
        install_args += ["--", *requirements]

    python = f"{VENV}/bin/python"
    if with_uv:
        create_venv = ["uv", "venv", "--allow-existing", VENV]
        venv_programs = ["python", "activate"]
        install = ["uv", "pip", "install", f"--python={python}", *install_args]
    else:
        create_venv = ["python3", "-m", "venv", VENV]
        venv_programs = ["python", "activate", "pip"]
        install = [python, "-m", "pip", "install", "--no-input", *install_args]
    steps = []
    if not all(os.path.exists(f"{folder}/{VENV}/bin/{name}") for name in venv_programs):
        steps.append(create_venv)
    if install_args:
        steps.append(install)
    return InstallCommands(folder, workspace, steps)


def _is_package(folder: str, pyproject: object) -> bool:
    """Return whether the Python project is a package that can itself be installed.

    Having a `pyproject.toml` is not enough, because that file may only list an application's
    dependencies, or a linter's settings.
    """
    opt_outs = (
        value_at(pyproject, "tool", "uv", "package"),
        value_at(pyproject, "tool", "poetry", "package-mode"),
    )
    if False in opt_outs:
        return False
    unreadable = pyproject is None and os.path.isfile(f"{folder}/pyproject.toml")
    return bool(
        unreadable
        or value_at(pyproject, "build-system")
        or os.path.isfile(f"{folder}/setup.py")
        or (value_at(pyproject, "project") and os.path.isdir(f"{folder}/src"))
    )


def _node_command(folder: str, tools: list[str], in_a_workspace: bool) -> list[str]:
    package = read_manifest(f"{folder}/package.json")
    declared = str(value_at(package, "packageManager")).partition("@")[0]
    has_pnpm_workspace = os.path.isfile(f"{folder}/pnpm-workspace.yaml")
    likeliest = next(iter(tools), "pnpm" if has_pnpm_workspace else "npm")
    tool = declared if declared in (tools or _NODE_TOOLS) else likeliest
    frozen = ["--frozen-lockfile"] if tools else []
    if tool == "pnpm":
        # pnpm looks upward for a workspace. From a worktree inside the main checkout, it would find
        # the main checkout's.
        workspace_flags = [] if has_pnpm_workspace or in_a_workspace else ["--ignore-workspace"]
        return ["pnpm", "install", *frozen, *workspace_flags, "--config.confirmModulesPurge=false"]
    if tool == "yarn" and "\n__metadata:" in (read_text(f"{folder}/yarn.lock") or ""):
        return ["yarn", "install", "--immutable"]
    if tool == "npm":
        verb = ["ci"] if tools else ["install", "--no-package-lock"]
        return ["npm", *verb, "--no-audit", "--no-fund"]
    return [tool, "install", *frozen]
