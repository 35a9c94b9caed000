"""Provides the `method` decorator, and the base classes of every method's params.

A method is declared once. Dispatch, validation, `rpc.discover` and `--json` all work from that
declaration.
"""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar, get_type_hints

import msgspec

from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, as_failure, as_reported_failure
from worktreed.base.logs import log
from worktreed.base.wire import Model, about

_MAX_STRING_CHARACTERS = 4096
_MAX_MESSAGE_CHARACTERS = 65536
# `ids` is limited because each id is looked up while the repository is locked against other
# changes.
_MAX_IDS = 1000
_MAX_VARIABLES, _MAX_ENV_CHARACTERS, _MAX_PATH_CHARACTERS = 4096, 1 << 20, 1 << 15


class Params(Model, forbid_unknown_fields=True):
    """The base of every method's params. By itself, it means that a method takes none."""

    def __post_init__(self) -> None:
        """Refuse values that no system call would accept, a relative `path`, and too many `ids`."""
        for position, value in enumerate(msgspec.structs.astuple(self)):
            if value is None or value is False:
                continue
            if (name := self.__struct_encode_fields__[position]) == "callerEnv":
                continue
            if isinstance(value, dict):
                value = list(value.values())
            if isinstance(value, list):
                if name == "ids" and len(value) > _MAX_IDS:
                    raise ValueError(f"`ids` has more than {_MAX_IDS:,} items")
                _check_strings(name, [text for text in value if isinstance(text, str)])
            elif isinstance(value, str):
                _check_strings(name, [value])
                if name == "path" and not value.startswith("/"):
                    raise ValueError("`path` must be absolute")


def _check_strings(name: str, strings: list[str]) -> None:
    limit = _MAX_MESSAGE_CHARACTERS if name == "message" else _MAX_STRING_CHARACTERS
    if max(map(len, strings), default=0) > limit:
        raise ValueError(f"`{name}` is longer than {limit} characters")
    if b"\0" in os.fsencode("".join(strings)):
        raise ValueError(f"`{name}` must not contain NUL")


PrParam = Annotated[
    bool | None,
    about(
        "Whether `gh` or `glab` is asked for each branch's pull request. If null, "
        "`worktreed.pullRequests` decides."
    ),
]


class CallerParams(Params, kw_only=True):
    """The params of a method that runs git or another program on the caller's behalf."""

    caller_env: Annotated[
        dict[str, str] | None,
        about(
            "The caller's whole environment. git, hooks and installers then run with it, as they "
            "do for the command line. Null means the daemon's environment."
        ),
    ] = None
    umask: Annotated[
        Annotated[int, msgspec.Meta(ge=0, le=0o777)] | None,
        about("The umask for the files that the method makes. Null means the daemon's."),
    ] = None

    def __post_init__(self) -> None:
        Params.__post_init__(self)
        if self.caller_env:
            self.check_caller_env()

    def check_caller_env(self) -> None:
        if not (env := self.caller_env):
            return
        if is_environment_too_large(env):
            raise ValueError(
                f"`callerEnv` may have {_MAX_VARIABLES:,} variables and {_MAX_ENV_CHARACTERS:,} "
                f"characters, and its PATH {_MAX_PATH_CHARACTERS:,} characters"
            )
        if "" in env or "=" in "".join(env):
            raise ValueError("a name in `callerEnv` must not be empty or contain `=`")
        if b"\0" in os.fsencode("".join((*env, *env.values()))):
            raise ValueError("`callerEnv` must not contain NUL")


def is_environment_too_large(env: Mapping[str, str]) -> bool:
    """Return whether the environment is so large that using it would delay other clients."""
    return (
        len(env) > _MAX_VARIABLES
        or len(env.get("PATH", "")) > _MAX_PATH_CHARACTERS
        or sum(map(len, (*env, *env.values()))) > _MAX_ENV_CHARACTERS
    )


class PathParam(CallerParams):
    """The params of a method that acts on one repository or worktree."""

    path: Annotated[str, about("An absolute path anywhere in the repository or the worktree.")]


class QueryParams(PathParam):
    """The params of a method that only reads, and may answer from the cache."""

    fresh: Annotated[bool, about("Whether to ask git instead of using the cache.")] = False


ParamsT = TypeVar("ParamsT", bound=Model)
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Method(Generic[ParamsT, ResultT]):
    """One method of the API: its name, its types, and the function that implements it."""

    name: str
    summary: str
    params: type[ParamsT]
    result: type[ResultT]
    handler: Callable[[RequestContext, ParamsT], Awaitable[ResultT]]
    # This is true if the method alters a repository. Such a method must never run twice by
    # accident, and the daemon lets it finish before stopping.
    changes: bool
    # This is true if the method may take very long. The daemon ends such a call when its client
    # goes, and when the daemon stops. The command line runs it in the caller's own process, where
    # it outlasts a restart of the daemon.
    waits: bool = False

    def parse(self, raw_params: object) -> ParamsT:
        try:
            return msgspec.convert(raw_params, self.params)
        except ValueError as error:
            names = ", ".join(self.params.__struct_encode_fields__)
            hint = f"takes these params, by name: {names}" if names else "takes no params"
            # Shorten the error, because it may quote an unknown param's name, of any length.
            cause = str(error)[:_MAX_STRING_CHARACTERS]
            raise Failure(Code.INVALID_PARAMS, cause, f"{self.name} {hint}") from None

    async def call(self, context: RequestContext, raw_params: object) -> ResultT:
        """Validate the params and run the handler. Every error is raised as a Failure."""
        try:
            params = self.parse(raw_params)
            if isinstance(params, CallerParams) and (params.caller_env, params.umask) != (
                None,
                None,
            ):
                context = context.for_caller(params.caller_env, params.umask)
            return await self.handler(context, params)
        except Failure:
            raise
        except OSError as error:
            raise as_failure(error) from None
        except Exception as error:
            log.exception("method.crashed")
            raise as_reported_failure(error, self.name) from None


def method(
    name: str, *, changes: bool = False, waits: bool = False
) -> Callable[[Callable[[RequestContext, ParamsT], Awaitable[ResultT]]], Method[ParamsT, ResultT]]:
    """Declare a method. The handler's annotations give its types, and the docstring its summary."""

    def declare(
        handler: Callable[[RequestContext, ParamsT], Awaitable[ResultT]],
    ) -> Method[ParamsT, ResultT]:
        _context, params, result = get_type_hints(handler).values()
        return Method(name, inspect.getdoc(handler) or "", params, result, handler, changes, waits)

    return declare


AnyMethod = Method[Any, Any]
