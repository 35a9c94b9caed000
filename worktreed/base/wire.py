"""Typed values to JSON and back, for the socket and for what is stored.

The standard library writes and reads the text, because msgspec refuses the lone surrogates that
stand for the non-UTF-8 bytes of a file name.
"""

import json
from typing import TypeVar

import msgspec

Value = TypeVar("Value")

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Model(msgspec.Struct, rename="camel"):
    """A value that is seen as JSON."""


def to_json(value: object) -> str:
    return _encode(msgspec.to_builtins(value))


def from_json(text: str | bytes, kind: type[Value]) -> Value:
    """Raises ValueError."""
    return msgspec.convert(json.loads(text), kind)
