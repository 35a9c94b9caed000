"""A method is declared once. Dispatch, validation and `--json` all work from the declaration."""

import inspect
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

import msgspec

from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, as_failure, as_reported_failure
from worktreed.base.logs import log, log_context
from worktreed.base.wire import Model

_MAX_TEXT = 4096
# Each id is looked up while the repository is locked against other changes.
_MAX_IDS = 1000


class Params(Model, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        """Refuse here what no system call could be given."""
        for field, name in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            value = getattr(self, field)
            if isinstance(value, dict):
                value = list(value.values())
            if isinstance(value, list):
                if name == "ids" and len(value) > _MAX_IDS:
                    raise ValueError(f"`ids` has more than {_MAX_IDS:,} items")
                _check_texts(name, [text for text in value if isinstance(text, str)])
            elif isinstance(value, str):
                _check_texts(name, [value])
                if name == "path" and not value.startswith("/"):
                    raise ValueError("`path` must be absolute")


def _check_texts(name: str, texts: list[str]) -> None:
    if max(map(len, texts), default=0) > _MAX_TEXT:
        raise ValueError(f"`{name}` is longer than {_MAX_TEXT} characters")
    if b"\0" in os.fsencode("".join(texts)):
        raise ValueError(f"`{name}` must not contain NUL")


class PathParam(Params):
    path: str


class QueryParams(PathParam):
    fresh: bool = False


Given = TypeVar("Given", bound=Model)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Method(Generic[Given, Result]):
    name: str
    summary: str
    params: type[Given]
    result: type[Result]
    handler: Callable[[RequestContext, Given], Awaitable[Result]]
    # It alters a repository, so it must never be run twice by accident, nor cut off by a stop.
    changes: bool

    def parse(self, given: object) -> Given:
        try:
            return msgspec.convert(given, self.params)
        except ValueError as error:
            names = ", ".join(self.params.__struct_encode_fields__)
            hint = f"takes these params, by name: {names}" if names else "takes no params"
            # It may quote the name of an unknown param, which can be of any length.
            cause = str(error)[:_MAX_TEXT]
            raise Failure(Code.INVALID_PARAMS, cause, f"{self.name} {hint}") from None

    async def call(self, session: RequestContext, given: object) -> Result:
        """Whatever goes wrong is raised as a Failure."""
        with log_context(method=self.name):
            try:
                return await self.handler(session, self.parse(given))
            except Failure:
                raise
            except OSError as error:
                raise as_failure(error) from None
            except Exception as error:
                log.exception("method.crashed")
                raise as_reported_failure(error, self.name) from None


def method(
    name: str, *, changes: bool = False
) -> Callable[[Callable[[RequestContext, Given], Awaitable[Result]]], Method[Given, Result]]:
    """The handler's annotations give the types, and its docstring the summary."""

    def declare(
        handler: Callable[[RequestContext, Given], Awaitable[Result]],
    ) -> Method[Given, Result]:
        _session, params, result = get_type_hints(handler).values()
        return Method(name, inspect.getdoc(handler) or "", params, result, handler, changes)

    return declare


AnyMethod = Method[Any, Any]
