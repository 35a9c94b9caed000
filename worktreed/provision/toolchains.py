"""The commands that install a project, none of which may rewrite its lock file. Blocks."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from worktreed.base.paths import beneath, read_text
from worktreed.base.programs import find_program
from worktreed.provision.config import ProjectType
from worktreed.provision.projects import (
    LOCKS,
    lockers,
    lookup,
    manifest,
    strings,
    workspace_of,
    workspaces_over,
)

VENV = ".venv"
# Where each kind keeps what it installs, if that is in the project.
OUTPUTS = {ProjectType.PYTHON: VENV, ProjectType.NODE: "node_modules"}
REQUIREMENTS = ("requirements.txt", "requirements.dev.txt", "requirements-dev.txt")

_FOR_TESTS = ("dev", "test", "tests")
_NODE_TOOLS = ("pnpm", "yarn", "bun", "npm")
_MAKE_NO_LOCK = {("npm", "install"), ("npm", "ci"), ("uv", "pip"), ("uv", "venv")}


@dataclass(frozen=True, slots=True)
class Recipe:
    directory: str
    # The folder that holds the lock file.
    workspace: str
    steps: list[list[str]]
    env: dict[str, str] = field(default_factory=dict)


def recipe_for(root: str, directory: str, kind: ProjectType, search_path: str) -> Recipe:
    here, workspace = beneath(root, directory), beneath(root, workspace_of(root, directory, kind))
    tools = lockers(workspace, kind)
    if kind is ProjectType.PYTHON:
        return _python(here, workspace, tools, lambda name: find_program(name, search_path))
    if kind is ProjectType.NODE:
        in_a_workspace = any(True for _ in workspaces_over(root, directory, kind))
        return Recipe(workspace, workspace, [_node(workspace, tools, in_a_workspace)])
    if kind is ProjectType.RUST:
        return Recipe(here, workspace, [["cargo", "fetch", *(["--locked"] if tools else [])]])
    if kind is ProjectType.GO:
        return Recipe(here, here, [["go", "mod", "download"]])
    return Recipe(here, here, [["bundle", "install"]], {"BUNDLE_FROZEN": "true"} if tools else {})


def lock_files(recipe: Recipe, kind: ProjectType) -> list[str]:
    return [f"{recipe.workspace}/{name}" for name in LOCKS[kind]]


def locks_it_makes(recipe: Recipe, kind: ProjectType) -> list[str]:
    """The lock files that these commands write in a project that has none."""
    tools = {step[0] for step in recipe.steps if tuple(step[:2]) not in _MAKE_NO_LOCK}
    return [f"{recipe.workspace}/{name}" for name, tool in LOCKS[kind].items() if tool in tools]


def _python(here: str, workspace: str, tools: list[str], find: Callable[[str], object]) -> Recipe:
    project = manifest(f"{here}/pyproject.toml")
    extras = [n for n in _FOR_TESTS if lookup(project, "project", "optional-dependencies", n)]
    groups = [name for name in _FOR_TESTS if lookup(project, "dependency-groups", name)]
    as_flags = [f"--extra={name}" for name in extras], [f"--group={name}" for name in groups]
    has_members = lookup(project, "tool", "uv", "workspace") is not None
    if "uv" in tools or (not tools and (has_members or workspace != here)):
        # --inexact keeps what someone has added by hand since the last setup.
        sync = ["uv", "sync", *["--frozen"] * bool(tools), "--inexact", *as_flags[0], *as_flags[1]]
        sync += ["--all-packages"] * has_members
        return Recipe(here, workspace, [sync], {"UV_PROJECT_ENVIRONMENT": f"{here}/{VENV}"})
    # Only poetry can read its own table, unless pip can have it build a package.
    if "poetry" in tools or (lookup(project, "tool", "poetry") and not _is_package(here, project)):
        install = ["poetry", "install", "--no-interaction", *(f"--extras={n}" for n in extras)]
        env = {"POETRY_VIRTUALENVS_CREATE": "true", "POETRY_VIRTUALENVS_IN_PROJECT": "true"}
        return Recipe(here, workspace, [install], env)

    with_uv = bool(find("uv"))
    wanted = [f"-r{name}" for name in REQUIREMENTS if os.path.isfile(f"{here}/{name}")]
    named: list[str] = []
    if _is_package(here, project):
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    elif with_uv and lookup(project, "project"):
        wanted += ["-rpyproject.toml", *as_flags[0]]
    else:
        named += strings(lookup(project, "project", "dependencies"))
        for name in extras:
            named += strings(lookup(project, "project", "optional-dependencies", name))
    if with_uv:
        wanted += as_flags[1]
    else:
        named += [r for name in groups for r in strings(lookup(project, "dependency-groups", name))]
    wanted += ["--", *named] if named else []

    python = f"{VENV}/bin/python"
    if with_uv:
        make, needs = ["uv", "venv", "--allow-existing", VENV], ["python", "activate"]
        install = ["uv", "pip", "install", f"--python={python}", *wanted]
    else:
        make, needs = ["python3", "-m", "venv", VENV], ["python", "activate", "pip"]
        install = [python, "-m", "pip", "install", "--no-input", *wanted]
    whole = all(os.path.exists(f"{here}/{VENV}/bin/{name}") for name in needs)
    return Recipe(here, workspace, [make] * (not whole) + [install] * bool(wanted))


def _is_package(here: str, project: object) -> bool:
    """A pyproject.toml may only list an application's dependencies, or a linter's settings."""
    opt_outs = (
        lookup(project, "tool", "uv", "package"),
        lookup(project, "tool", "poetry", "package-mode"),
    )
    if False in opt_outs:
        return False
    unreadable = project is None and os.path.isfile(f"{here}/pyproject.toml")
    return bool(
        unreadable
        or lookup(project, "build-system")
        or os.path.isfile(f"{here}/setup.py")
        or (lookup(project, "project") and os.path.isdir(f"{here}/src"))
    )


def _node(here: str, tools: list[str], in_a_workspace: bool) -> list[str]:
    declared = str(lookup(manifest(f"{here}/package.json"), "packageManager")).partition("@")[0]
    has_pnpm_workspace = os.path.isfile(f"{here}/pnpm-workspace.yaml")
    likeliest = next(iter(tools), "pnpm" if has_pnpm_workspace else "npm")
    tool = declared if declared in (tools or _NODE_TOOLS) else likeliest
    frozen = ["--frozen-lockfile"] if tools else []
    if tool == "pnpm":
        # pnpm looks upward for a workspace, and from a nested worktree finds the main checkout's.
        alone = [] if has_pnpm_workspace or in_a_workspace else ["--ignore-workspace"]
        return ["pnpm", "install", *frozen, *alone, "--config.confirmModulesPurge=false"]
    if tool == "yarn" and "\n__metadata:" in (read_text(f"{here}/yarn.lock") or ""):
        return ["yarn", "install", "--immutable"]
    if tool == "npm":
        verb = ["ci"] if tools else ["install", "--no-package-lock"]
        return ["npm", *verb, "--no-audit", "--no-fund"]
    return [tool, "install", *frozen]
