"""Writes a project's first `.worktree.yml`, for `worktreectl init`.

The file lists the assets (untracked files to link or copy) and the environments (folders with
dependencies to install) that setup would have inferred without a config, and proposes commands.
"""

import json
import os
import re
from typing import Annotated

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.paths import apply_umask, path_and_parents
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import printable
from worktreed.base.wire import Model, about
from worktreed.git.runner import Git
from worktreed.provision.plan import PlacementMethod, Plan, infer_plan
from worktreed.provision.propose_commands import propose_commands
from worktreed.provision.propose_ports import propose_ports
from worktreed.provision.source_checkout import SourceCheckout
from worktreed.worktrees.setup_files import CONFIG_NAME

_NEEDS_NO_QUOTES = re.compile(
    r"\.|(?!\.?(?i:null|true|false|yes|no|on|off|inf|nan)$)\.?[A-Za-z_][\w./-]*"
)


class InitResult(Model):
    """The `.worktree.yml` that `init` wrote, or would write."""

    path: Annotated[str, about("The config file's absolute path.")]
    content: Annotated[str, about("The text of the config file.")]
    written: Annotated[bool, about("True if the file was written, and false for a dry run.")]
    warnings: Annotated[
        list[str],
        about("Problems that did not stop the command, for a person to read."),
    ]


async def write_initial_config(
    git: Git, source_checkout: SourceCheckout, *, dry_run: bool = False
) -> InitResult:
    if source_checkout.files is None:
        raise operational_failure(
            "this bare repository has no checkout of its default branch to infer a config from",
            "add one with `git worktree add`",
        )
    path = f"{source_checkout.directory}/{CONFIG_NAME}"
    plan = await infer_plan(git, source_checkout, source_checkout.files)
    content = _render(plan) + await read_in_thread(propose_ports, source_checkout.files)
    content += _render_commands(await read_in_thread(propose_commands, source_checkout.directory))
    if not dry_run:
        await finish_in_thread(_create_file, path, content, git.umask)
    return InitResult(path, content, not dry_run, plan.warnings)


def _create_file(path: str, content: str, umask: int) -> None:
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        hint = "edit that file; `worktreectl init --dry-run` prints what a new one would contain"
        raise Failure(Code.CONFIG_EXISTS, f"{path} already exists", hint) from None
    apply_umask(path, 0o666, umask)


def _yaml_scalar(text: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    # A JSON string is also a valid YAML string, provided that no character is split into a pair
    # of surrogate escapes.
    return json.dumps(text, ensure_ascii=text != printable(text))


def _render_commands(commands: dict[str, str]) -> str:
    if not commands:
        return ""
    heading = "# None of these runs until a person approves it, with `worktreectl trust`.\n"
    return f"{heading}commands:\n" + "".join(f"  {n}: {text}\n" for n, text in commands.items())


def _render(plan: Plan) -> str:
    def yaml_list(indent: str, key: str, items: list[str]) -> list[str]:
        head = f"{indent}{key}:" + ("" if items else " []")
        return [head, *(f"{indent}  - {item}" for item in items)]

    method_by_path: dict[str, PlacementMethod] = {}
    for asset in plan.assets:
        if method_by_path.keys().isdisjoint(path_and_parents(asset.path)):
            method_by_path[asset.path] = asset.method
    links, copies = (
        [_yaml_scalar(path) for path in method_by_path if method_by_path[path] is method]
        for method in (PlacementMethod.LINK, PlacementMethod.COPY)
    )
    projects = [
        f"path: {_yaml_scalar(directory or os.curdir)}\n    type: {project_type}"
        for directory, project_type in plan.environments
    ]
    lines = [
        "# What `worktreectl setup` gives each worktree. Paths count from this folder.",
        "assets:",
        "  # Left empty: an assets folder beside the repository, then the main checkout.",
        "  source:",
        "  # Shared by all worktrees.",
        *yaml_list("  ", "symlink", links),
        "  # Each worktree gets its own.",
        *yaml_list("  ", "copy", copies),
        "# Types: python, node, rust, go, ruby. Without this key, they are found anew each time.",
        *(yaml_list("", "environments", projects) if projects else ["environments:"]),
    ]
    return "\n".join(lines) + "\n"
