"""Makes sure that a shell with direnv gets a worktree's named ports and Compose project.

The line that loads them is at the top of an `.envrc`, so that the user's lines can use them. But
those lines were written for the main checkout, and may set its ports and project again. Such a file
gets the line a second time, at its end. Everything here does blocking I/O.
"""

import re

from worktreed.base.paths import read_text
from worktreed.base.text import abbreviated_list
from worktreed.lifecycle import compose_project as compose
from worktreed.lifecycle.direnv import ENVRC
from worktreed.lifecycle.program_env import WorktreeVariables
from worktreed.provision.envrc_lines import CLOSING_LINE, PORTS_LINE
from worktreed.worktrees.port_config import declared_ports
from worktreed.worktrees.setup_files import CONFIG_NAME

_LOADS_A_FILE = re.compile(
    r"(^|[\s;])((dotenv|source_env|source_up)(_if_exists)?(\s|;|$)|(source|\.)\s+\S*\.env)"
)


def needs_envrc(variables: WorktreeVariables) -> bool:
    """Return whether the worktree has variables that a plain shell would be wrong without."""
    return not variables.is_main and bool(variables.ports or _shared_name(variables))


def _shared_name(variables: WorktreeVariables) -> list[str]:
    name = variables.leased.get(compose.COMPOSE_VARIABLE)
    return compose.shared_name_warnings(variables.worktree, name)


def _replaced_names(content: str, variables: WorktreeVariables) -> list[str]:
    """Return the leased variables that the user's lines may set after we have loaded them."""
    after_ours = content.rpartition(PORTS_LINE)[2].split("\n")
    lines = [line for line in after_ours if not line.lstrip().startswith("#")]
    if any(map(_LOADS_A_FILE.search, lines)):
        return list(variables.leased) if needs_envrc(variables) else []
    # A line such as `PORT=${PORT:-3000}` keeps a value that is already set.
    return [
        name
        for name in variables.leased
        if re.search(rf"""(^|[\s;]){name}=(?!"?\${{{name}:?-)""", "\n".join(lines))
    ]


def with_closing_line(content: str, variables: WorktreeVariables | None) -> str:
    if variables is None or variables.is_main or not _replaced_names(content, variables):
        return content
    return content.removesuffix("\n") + f"\n{CLOSING_LINE}\n"


def warnings_after_setup(variables: WorktreeVariables, allowed_envrcs: list[str]) -> list[str]:
    """Say where the worktree's ports or its Compose project will not be as the user expects."""
    root, warnings = variables.worktree.path, []
    content = (read_text(f"{root}/{ENVRC}") or "") if ENVRC in allowed_envrcs else ""
    replaced = [] if variables.is_main else _replaced_names(content, variables)
    if replaced:
        warnings.append(
            f"{ENVRC} may give a shell the main checkout's {abbreviated_list(replaced)}. "
            f"`worktreectl run` corrects that; for direnv to do so, end it with `{PORTS_LINE}`"
        )
    if PORTS_LINE not in content or compose.COMPOSE_VARIABLE in replaced:
        warnings += _shared_name(variables)
    if unknown := [name for name in declared_ports(root).numbers if name not in variables.ports]:
        warnings.append(
            f"no port is leased for {abbreviated_list(unknown)}, because only the `ports` in the "
            f"main checkout's {CONFIG_NAME} count"
        )
    return warnings
