"""Works out the environment of a worktree's programs.

`variables_of` is the one source of a worktree's variables: its port offset, its named ports and its
Compose project. `run`, direnv, the installs and every configured command get them from there. A
shell command, such as `worktreed.postSetup` or a teardown, is started from `shell_command`.
"""

import base64
import contextlib
import json
import os
import shlex
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from worktreed.base.errors import Code, Failure, as_failure, describe
from worktreed.base.programs import find_program
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import shell_word
from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle import compose_project as compose
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.direnv import ENVRC, Direnv
from worktreed.lifecycle.named_ports import LeaseRequest, lease_ports, unrecorded_ports
from worktreed.lifecycle.port_leases import PORT_FILE, read_port_file, write_port_file
from worktreed.lifecycle.project_programs import (
    ProjectPrograms,
    project_programs,
    without_programs_of,
)
from worktreed.store.port_table import Declaration
from worktreed.store.state import WorktreeRecord
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings
from worktreed.worktrees.bases import bases_of
from worktreed.worktrees.layout import project_dir
from worktreed.worktrees.port_config import declared_ports, declaring_checkout
from worktreed.worktrees.port_offsets import offset_of

# This variable lists the named ports and the Compose variable that were set, so that a command for
# another worktree, started from this one, can tell which variables it must not inherit.
NAMES_VARIABLE = "WORKTREE_VARIABLES"
_DIRENV_STATE = ("DIRENV_DIFF", "DIRENV_DIR", "DIRENV_FILE", "DIRENV_IN_ENVRC", "DIRENV_WATCHES")
_MAX_DIFF_BYTES = 16 << 20
_EXEC_ARGUMENTS = (
    '[[ $1 == */* ]] || type -P -- "$1" >/dev/null || { '
    f"printf '{Code.OPERATIONAL_ERROR}: cannot run %q in %q: No such file or directory\\n' "
    '"$1" "$PWD" >&2; exit 127; }; exec -- "$@"'
)
# An installer that saw these variables would install into the checkout that the caller came from.
REDIRECTING_VARIABLES = frozenset(
    "VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONPATH POETRY_ACTIVE PIP_TARGET PIP_PREFIX PIP_USER "
    "UV_PROJECT UV_PROJECT_ENVIRONMENT UV_WORKING_DIR UV_SYSTEM_PYTHON npm_config_local_prefix "
    "npm_config_global BUNDLE_GEMFILE GOWORK".split()
)


@dataclass(slots=True)
class WorktreeVariables:
    """The variables that tell one worktree's programs from another's."""

    worktree: Worktree
    offset: int
    ports: dict[str, int] = field(default_factory=dict)
    # This is true for the checkout that keeps the declared ports.
    is_main: bool = False
    # This is false for the main checkout, and if `worktreed.composeProject` is off.
    has_own_project: bool = False
    compose_project: compose.ComposeProject | None = None
    # If the project's own files compute a name for each worktree, this is the file that does so.
    compose_named_by: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def leased(self) -> dict[str, str]:
        """The variables that must win over `.env` and `.envrc`, which hold the main checkout's."""
        found = {name: str(port) for name, port in self.ports.items()}
        if self.compose_project and not self.compose_named_by:
            found[compose.COMPOSE_VARIABLE] = self.compose_project.name
        return found

    @property
    def in_port_file(self) -> dict[str, str]:
        names = {NAMES_VARIABLE: ",".join(leased)} if (leased := self.leased) else {}
        return {"WORKTREE_PORT_OFFSET": str(self.offset), **leased, **names}

    @property
    def env(self) -> dict[str, str]:
        return {
            "WORKTREE_ID": self.worktree.id,
            "WORKTREE_PATH": self.worktree.path,
            "WORKTREE_BRANCH": self.worktree.branch or "",
            **self.in_port_file,
        }

    def applied_to(self, env: Mapping[str, str], *, unload_direnv: bool = False) -> dict[str, str]:
        """Return `env` with these variables, and without those of the worktree that it is from."""
        unloaded = without_direnv(env) if unload_direnv else env
        listed = (
            name for each in (env, unloaded) for name in each.get(NAMES_VARIABLE, "").split(",")
        )
        inherited = {NAMES_VARIABLE, *listed}
        if self.has_own_project:
            inherited.add(compose.COMPOSE_VARIABLE)
        return {name: value for name, value in unloaded.items() if name not in inherited} | self.env

    def after_direnv(self, programs: ProjectPrograms, env: Mapping[str, str]) -> list[str]:
        """Return the arguments that go between `direnv exec FOLDER` and a program.

        They set the leased variables and the project's programs again, in case the `.envrc` has
        replaced them. They also give a missing program the exit status 127, where direnv gives 1.
        """
        script = "".join(f"export {k}={shlex.quote(value)}; " for k, value in self.leased.items())
        # The main checkout's `.envrc` may have chosen another virtual environment on purpose.
        if not self.worktree.is_main:
            script += programs.shell_exports
        # direnv needs bash too. Unlike dash, bash passes on variables with names such as `a.b`, and
        # with these options it reads no startup file.
        bash = find_program("bash", env.get("PATH", os.defpath)) or "bash"
        return [bash, "--norc", "-p", "-c", script + _EXEC_ARGUMENTS, "worktreectl"]


async def variables_of(
    repo: Repo,
    worktree: Worktree,
    record: WorktreeRecord | None,
    *,
    worktrees: tuple[Worktree, ...] | None = None,
    config: Config | None = None,
    is_new: bool = False,
    is_set_up: bool = False,
    has_been_away: bool = False,
) -> WorktreeVariables:
    """Return the worktree's variables, leasing what it lacks, and update the file for direnv.

    A problem is a warning and not an error, so that it never stops a program or a removal. Pass
    `is_new` from a create, `is_set_up` from setup, and `has_been_away` after the trash. A caller
    that has the repository's `worktrees` or `config` passes them, which spares a git call each.
    """
    variables = WorktreeVariables(worktree, offset_of(worktree, record))
    if worktree.bare:
        return variables
    worktrees = worktrees or await repo.worktrees()
    main = declaring_checkout(worktrees, await bases_of(repo) if worktrees[0].bare else None)
    variables.is_main = is_main = main is not None and main.git_dir == worktree.git_dir
    main_root = main.path if main else None
    declared, earlier = await read_in_thread(
        lambda: (declared_ports(main_root), _earlier_ports(worktree.git_dir))
    )
    if declared.problem:
        problem = f"{declared.problem.message}; {declared.problem.hint}"
        variables.warnings.append(f"the named ports were not updated: {problem}")
        variables.ports = earlier
    elif main_root is None:
        variables.ports = earlier
    else:
        declaration = Declaration(main_root, dict(declared.numbers))
        git_dir = None if is_main else worktree.git_dir
        request = LeaseRequest(repo.here.common_dir, declaration, git_dir, earlier, has_been_away)
        if declaration.ports or earlier:
            await _add_ports(variables, request)
    config = config or await repo.config()
    variables.has_own_project = not is_main and settings.COMPOSE_PROJECT.read_or(config, True)
    repo_name = os.path.basename(project_dir(worktrees[0])).removesuffix(".git")

    def finish() -> None:
        try:
            if variables.has_own_project:
                _add_compose_project(variables, repo_name, main_root, is_new)
            # A checkout that worktreed has never set up gets the file only if it has leased a port.
            has_file = os.path.exists(f"{worktree.git_dir}/{PORT_FILE}")
            if is_new or is_set_up or has_file or (variables.ports and not is_main):
                write_port_file(worktree.git_dir, variables.in_port_file)
        except (Failure, OSError) as error:
            cause = describe(error)
            variables.warnings.append(f"the variables of {worktree.id} were not saved: {cause}")

    await finish_in_thread(finish)
    return variables


def _earlier_ports(git_dir: str) -> dict[str, int]:
    with contextlib.suppress(OSError):
        return read_port_file(git_dir)
    return {}


async def _add_ports(variables: WorktreeVariables, request: LeaseRequest) -> None:
    id = variables.worktree.id
    try:
        variables.ports = await lease_ports(request)
    except (Failure, OSError) as error:
        failure = as_failure(error)
        if request.git_dir:
            variables.warnings.append(
                f"the ports of {id} are not leased, so another worktree may get them too: "
                f"{failure.message}; {failure.hint}"
            )
        with contextlib.suppress(Failure):
            variables.ports = await read_in_thread(unrecorded_ports, request)
    for name, port in variables.ports.items():
        if request.git_dir and (old := request.earlier.get(name, port)) != port:
            variables.warnings.append(f"{name} of {id} is now {port}, because {old} is taken")


def _add_compose_project(
    variables: WorktreeVariables, repo_name: str, main_root: str | None, is_new: bool
) -> None:
    worktree = variables.worktree
    stored = compose.stored_project(worktree, repo_name)
    variables.compose_project = stored or compose.new_project(worktree, repo_name)
    configured = compose.configured_name(worktree.path)
    if configured and configured.differs_by_worktree:
        variables.compose_named_by = configured.file
        if "WORKTREE_PORT_OFFSET" not in configured.text and compose.has_namesake(worktree):
            variables.warnings.append(
                f"another checkout's folder is also called {worktree.id}, so the Compose project "
                f"that {configured.file} names may be shared with it"
            )
    if is_new:
        compose.store_project(worktree.git_dir, variables.compose_project)
    elif not (stored or variables.compose_named_by) and (
        project := compose.project_of_existing(worktree, repo_name, main_root)
    ):
        variables.compose_project = project
        variables.warnings += compose.former_project_warnings(worktree, project)
        compose.store_project(worktree.git_dir, project)


def without_direnv(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` as it was before direnv loaded an `.envrc` into it.

    DIRENV_DIFF holds the previous and the new value of each variable that direnv changed. It is
    undone here, because `direnv exec` would undo it only after our own variables had been set.
    """
    try:
        packed = base64.urlsafe_b64decode(env["DIRENV_DIFF"])
        diff = json.loads(zlib.decompressobj().decompress(packed, _MAX_DIFF_BYTES))
        previous, changed = dict(diff["p"]), {*diff["n"], *_DIRENV_STATE}
    except (KeyError, TypeError, ValueError, zlib.error):
        return dict(env)
    kept = {name: value for name, value in env.items() if name not in changed}
    return kept | {name: str(old) for name, old in previous.items() if name not in _DIRENV_STATE}


@dataclass(frozen=True, slots=True)
class ShellCommand:
    """The arguments and the whole environment with which to start a command in a worktree."""

    argv: list[str]
    env: dict[str, str]


async def shell_command(
    change: ChangeContext,
    worktree: Worktree,
    record: WorktreeRecord | None,
    command: str,
    variables: WorktreeVariables | None = None,
) -> ShellCommand:
    """Return how to run a configured command in the worktree's root. Problems become warnings.

    Setup, teardown and the check use this, so they get the same environment wherever the caller is:
    the worktree's variables, programs and allowed `.envrc`, and nothing that another checkout
    loaded. A caller that already has the worktree's `variables` passes them.
    """
    variables = variables or await variables_of(change.repo, worktree, record)
    programs = await project_programs(change.repo, worktree)
    change.warn(*variables.warnings, *programs.warnings)
    root, caller_env = worktree.path, change.git.env
    env = variables.applied_to(caller_env, unload_direnv=True)
    env = {name: value for name, value in env.items() if name not in REDIRECTING_VARIABLES}
    env = without_programs_of(caller_env.get("WORKTREE_PATH"), env)
    env |= {"PWD": root, "NO_COLOR": "1", **programs.variables(env)}
    argv, direnv = ["/bin/sh", "-c", command], Direnv.find(caller_env)
    if project := variables.compose_project:
        change.warn(*compose.former_project_warnings(worktree, project))
    if direnv and await direnv.is_allowed(root):
        return ShellCommand(
            [*direnv.prefix(root), *variables.after_direnv(programs, env), *argv], env
        )
    if direnv and os.path.isfile(f"{root}/{ENVRC}"):
        change.warn(
            f"commands in {worktree.id} run without its {ENVRC}, which is not allowed. "
            f"Read it, then: direnv allow {shell_word(root)}"
        )
    # Without the name that the `.envrc` computes, Compose might fall back on the main checkout's.
    if project and (variables.compose_named_by or "").startswith(ENVRC):
        env[compose.COMPOSE_VARIABLE] = project.name
    return ShellCommand(argv, env)
