"""Writes a first `.worktree.yml`, which says what inference would have done."""

import json
import os
import re

from worktreed.base.errors import Code, Failure, operational
from worktreed.base.paths import apply_umask, upward
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import printable
from worktreed.base.wire import Model
from worktreed.git.runner import Git
from worktreed.provision.config import CONFIG_NAME
from worktreed.provision.plan import How, Plan, infer_plan
from worktreed.provision.source_checkout import SourceCheckout

_NEEDS_NO_QUOTES = re.compile(
    r"\.|(?!\.?(?i:null|true|false|yes|no|on|off|inf|nan)$)\.?[A-Za-z_][\w./-]*"
)


class InitResult(Model):
    path: str
    content: str
    written: bool
    warnings: list[str]


async def write_initial_config(
    git: Git, origin: SourceCheckout, *, dry_run: bool = False
) -> InitResult:
    if origin.files is None:
        raise operational(
            "this bare repository has no checkout of its default branch to look at",
            "add one with `git worktree add`",
        )
    path = f"{origin.directory}/{CONFIG_NAME}"
    plan = await infer_plan(git, origin, origin.files)
    content = _render(plan)
    if not dry_run:
        await finish_in_thread(_create, path, content, git.umask)
    return InitResult(path, content, not dry_run, plan.warnings)


def _create(path: str, content: str, umask: int) -> None:
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        hint = "edit it; `worktreectl init --dry-run` prints what inference finds now"
        raise Failure(Code.CONFIG_EXISTS, f"{path} already exists", hint) from None
    apply_umask(path, 0o666, umask)


def _scalar(text: str) -> str:
    # A JSON string is a YAML string too, if no character is split into a pair of escapes.
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    return json.dumps(text, ensure_ascii=text != printable(text))


def _render(plan: Plan) -> str:
    def listed(indent: str, key: str, items: list[str]) -> list[str]:
        head = f"{indent}{key}:" + ("" if items else " []")
        return [head, *(f"{indent}  - {item}" for item in items)]

    ways: dict[str, How] = {}
    for asset in plan.assets:
        if ways.keys().isdisjoint(upward(asset.path)):
            ways[asset.path] = asset.how
    links, copies = (
        [_scalar(path) for path in ways if ways[path] is how] for how in (How.LINK, How.COPY)
    )
    projects = [
        f"path: {_scalar(directory or os.curdir)}\n    type: {kind}"
        for directory, kind in plan.environments
    ]
    lines = [
        "# What `worktreectl setup` gives each worktree. Paths count from this folder.",
        "assets:",
        "  # Left empty: an assets folder beside the repository, then the main checkout.",
        "  source:",
        "  # Shared by all worktrees.",
        *listed("  ", "symlink", links),
        "  # Each worktree gets its own.",
        *listed("  ", "copy", copies),
        "# Types: python, node, rust, go, ruby. Without this key, they are found anew each time.",
        *(listed("", "environments", projects) if projects else ["environments:"]),
    ]
    return "\n".join(lines) + "\n"
