"""Chooses between `gh` and `glab` for a remote, and sends a question through that program.

Both programs send a token from the environment to whichever host they are told to. A remote's URL
is no reason to trust its host, so they get those variables only for a host that the user has named.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
import msgspec

from worktreed.base.errors import Code, Failure, describe
from worktreed.base.programs import ProgramResult, find_program, run_program
from worktreed.base.text import printable
from worktreed.base.wire import Model, from_json, to_json
from worktreed.forge import github, gitlab
from worktreed.forge.replies import Query, Question, Reply
from worktreed.worktrees.remote_projects import RemoteAddress, usual_host_name

_LOGIN_PREFIXES = ("GH_", "GITHUB_TOKEN", "GITHUB_ENTERPRISE_", "GLAB_", "GITLAB_", "GL_HOST")
_OTHER_LOGIN_VARIABLES = ("OAUTH_TOKEN", "CI_JOB_TOKEN")
# These decide where a login is stored, and whether the host can be reached.
_SURROUNDINGS = (
    "HOME",
    "XDG_CONFIG_HOME",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)
# The user did not type this command, so it must not prompt, look for updates or report its use.
_QUIET_ENV = {
    "GH_PROMPT_DISABLED": "1",
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_TELEMETRY": "false",
    "GLAB_CHECK_UPDATE": "false",
    "GLAB_SEND_TELEMETRY": "false",
    "NO_COLOR": "1",
}
# These would put colours or a log into the output.
_NOISY_VARIABLES = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "GLAB_DEBUG_HTTP", "DEBUG")
_MAX_REASON_LENGTH = 300
_GH_NOT_LOGGED_IN = 4


class ForgeFailure(Failure):
    """Raised when a forge gave no usable reply. The message is one line of plain text."""

    def __init__(self, reason: str, *, timed_out: bool = False) -> None:
        super().__init__(Code.OPERATIONAL_ERROR, printable(reason[:_MAX_REASON_LENGTH]), "")
        self.timed_out = timed_out


@dataclass(frozen=True, slots=True)
class _Program:
    name: str
    public_host: str
    host_variables: tuple[str, ...]
    # The program's configuration has this key for a host to which the user has logged in.
    key_of_known_host: str
    write_query: Callable[[str, Question], Query]
    read_reply: Callable[[dict[str, Any], Question], Reply]


_GH = _Program("gh", "github.com", ("GH_HOST",), "user", github.write_query, github.read_reply)
_GLAB = _Program(
    "glab", "gitlab.com", ("GITLAB_HOST", "GL_HOST", "GITLAB_URI"), "api_host",
    gitlab.write_query, gitlab.read_reply,
)  # fmt: skip


class _Error(Model):
    message: str = ""
    type: str | None = None
    path: list[str | int] | None = None


class _Data(Model):
    project: dict[str, Any] | None = None


class _Body(Model):
    data: _Data | None = None
    errors: list[_Error] = []  # noqa: RUF012


@dataclass(frozen=True, slots=True)
class Login:
    """The environment in which `gh` and `glab` run for one caller."""

    # This can hold a token, which must never reach the log.
    env: Mapping[str, str] = field(repr=False)
    # This is false for a client of the socket that sent no environment.
    is_callers_own: bool

    @classmethod
    def of(cls, env: Mapping[str, str], is_callers_own: bool) -> "Login":
        # The daemon's variables came from whoever started it, and that login is not for others.
        return cls(env if is_callers_own else _without(env, _is_login_variable), is_callers_own)

    def find(self, program: str) -> str | None:
        return find_program(program, self.env.get("PATH", os.defpath))

    def digest(self) -> str:
        """Return a value that is equal for two callers only if they would get the same replies."""
        variables = sorted(
            (name, value)
            for name, value in self.env.items()
            if _is_login_variable(name) or name in _SURROUNDINGS or name.upper().endswith("_PROXY")
        )
        programs = [self.find(each.name) for each in (_GH, _GLAB)]
        return hashlib.sha256(
            to_json([variables, programs, self.is_callers_own]).encode()
        ).hexdigest()

    def stamp(self) -> list[int]:
        """Return a value that changes when the user logs in or out, or changes accounts."""
        home = self.env.get("HOME", "")
        config = self.env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        stamp = []
        for path in (
            (self.env.get("GH_CONFIG_DIR") or f"{config}/gh") + "/hosts.yml",
            (self.env.get("GLAB_CONFIG_DIR") or f"{config}/glab-cli") + "/config.yml",
        ):
            with contextlib.suppress(OSError):
                info = os.stat(path)
                stamp += [info.st_size, info.st_mtime_ns]
        return stamp


def _is_login_variable(name: str) -> bool:
    return name.startswith(_LOGIN_PREFIXES) or name in _OTHER_LOGIN_VARIABLES


def _without(env: Mapping[str, str], is_unwanted: Callable[[str], bool]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not is_unwanted(name)}


async def ask_forge(
    login: Login, address: RemoteAddress, question: Question, timeout_s: float
) -> Reply:
    """Send one request to the forge that has this remote. Raise ForgeFailure if that fails."""
    host = address.project.host
    try:
        with anyio.fail_after(timeout_s):
            program = await _program_for(login, host)
            if program is None and address.uses_ssh and (real := await _ssh_host(login, host)):
                host, program = real, await _program_for(login, real)
            if program is None:
                raise ForgeFailure(f"neither gh nor glab is logged in to {host}")
            if not _is_named(login, program, host):
                login = replace(login, env=_without(login.env, lambda name: "_TOKEN" in name))
            query = program.write_query(address.project.path, question)
            result = await _run(
                login, program.name, "api", "graphql", "--hostname", host, "--input", "-",
                "--header", "Content-Type: application/json", stdin=to_json(query).encode(),
            )  # fmt: skip
    except TimeoutError:
        reason = f"{host} did not answer in {timeout_s:g} s (WORKTREED_FORGE_TIMEOUT)"
        raise ForgeFailure(reason, timed_out=True) from None
    except OSError as error:
        raise ForgeFailure(describe(error)) from None
    if project := _project_in(result, program, address):
        try:
            return program.read_reply(project, question)
        except (ValueError, KeyError) as error:
            raise ForgeFailure(f"the reply of {host} could not be read: {error}") from None
    said = " ".join(os.fsdecode(result.stderr).split()).removeprefix("ERROR ")
    if (
        result.status == _GH_NOT_LOGGED_IN
        or said.startswith("Unauthenticated")
        or "HTTP 401" in said
    ):
        raise ForgeFailure(f"{program.name} is not logged in to {host}{_whose(login)}")
    said = said.removeprefix(f"{program.name}: ") or f"the reply of {host} could not be read"
    raise ForgeFailure(f"{program.name}: {said}")


def _project_in(
    result: ProgramResult, program: _Program, address: RemoteAddress
) -> dict[str, Any] | None:
    """Return the project's part of the reply, or None if the program printed no GraphQL reply."""
    try:
        body = from_json(result.stdout, _Body)
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None
    # The programs fail on any error in the reply. But a number that no request has is an answer,
    # and so is a request whose checks this login may not read.
    for error in body.errors:
        path = error.path or []
        if not ((error.type == "NOT_FOUND" and len(path) == 2) or "commits" in path):
            raise ForgeFailure(f"{program.name}: {error.message}")
    if body.data and body.data.project is None:
        raise ForgeFailure(f"{address.project} does not exist, or this login may not see it")
    return body.data.project if body.data else None


def _is_named(login: Login, program: _Program, host: str) -> bool:
    """Return whether a token in the environment is meant for this host."""
    named = next(filter(None, map(login.env.get, program.host_variables)), "")
    if host == named.rpartition("://")[2].partition("/")[0].partition(":")[0].lower():
        return True
    if program is _GH:
        # gh has separate variables for the tokens of GitHub's own hosts.
        return host == program.public_host or host.endswith(".ghe.com")
    return host == program.public_host and not named


async def _program_for(login: Login, host: str) -> _Program | None:
    for program in (_GH, _GLAB):
        if host == program.public_host or _is_named(login, program, host):
            return program
    for program in (_GH, _GLAB):
        if login.find(program.name):
            key = program.key_of_known_host
            if (await _run(login, program.name, "config", "get", key, "--host", host)).text:
                return program
    # `glab auth login --token` stores nothing but the token, which we never read.
    return _GLAB if host.startswith("gitlab.") else None


async def _ssh_host(login: Login, alias: str) -> str | None:
    """Return the host for which `alias` stands in ssh's configuration. This connects to nothing."""
    if not login.find("ssh"):
        return None
    for line in (await _run(login, "ssh", "-G", alias)).text.splitlines():
        key, _, value = line.partition(" ")
        if key == "hostname" and (host := usual_host_name(value)) != alias:
            return host
    return None


async def _run(login: Login, name: str, *args: str, stdin: bytes = b"") -> ProgramResult:
    if not (program := login.find(name)):
        raise ForgeFailure(f"{name} is not on PATH{_whose(login)}")
    env = {**_without(login.env, _NOISY_VARIABLES.__contains__), **_QUIET_ENV}
    return await run_program([program, *args], env=env, timeout=None, stdin=stdin)


def _whose(login: Login) -> str:
    return "" if login.is_callers_own else " for the daemon; a client can send its own `callerEnv`"
