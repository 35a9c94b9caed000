"""The format check that every store makes before it trusts a file.

Each store records the version of its format. A release opens that version and all older ones, and
never reads or overwrites a file that a newer release wrote.
"""

import json
from typing import TypeVar

import msgspec

from worktreed.base.errors import Code, Failure
from worktreed.base.wire import Model

Document = TypeVar("Document")


class Versioned(Model):
    """A stored JSON document. Every format, past or future, has this field."""

    format: int


class NewerFormat(Failure):
    """Raised for a file that a newer release of worktreed wrote."""

    def __init__(self, path: str, found: int) -> None:
        message = f"{path} has format {found}, which a newer worktreed wrote"
        super().__init__(Code.OPERATIONAL_ERROR, message, "upgrade worktreed")


def require_known_format(path: str, found: int, newest_known: int) -> None:
    if found > newest_known:
        raise NewerFormat(path, found)


def parse_versioned(path: str, text: str, kind: type[Document], newest_known: int) -> Document:
    """Decode the text of the file at `path`. Raises NewerFormat, or ValueError if it is damaged.

    The version is checked first, because a newer format need not have the fields of `kind`.
    """
    document = json.loads(text)
    require_known_format(path, msgspec.convert(document, Versioned).format, newest_known)
    return msgspec.convert(document, kind)
