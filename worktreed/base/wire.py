"""Converts typed values to JSON and back, for the socket and for stored files.

The standard library writes and reads the text, because msgspec refuses the lone surrogates that
stand for the non-UTF-8 bytes of a file name.
"""

import json
from typing import TypeVar

import msgspec

Value = TypeVar("Value")

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Model(msgspec.Struct, rename="camel"):
    """The base class of values that are sent or stored as JSON, with field names in camel case.

    If a method takes or returns a subclass, the class's name is the name of its schema in
    `rpc.discover`. To rename such a class, keep the released name in api/released_schema_names.py.
    """


def about(description: str) -> msgspec.Meta:
    """Describe a field for `rpc.discover`: `pid: Annotated[int, about("The process's id.")]`."""
    return msgspec.Meta(description=description)


def to_json(value: object) -> str:
    return _encode(msgspec.to_builtins(value))


def from_json(text: str | bytes, value_type: type[Value]) -> Value:
    """Parse JSON into a value of the given type. Raise ValueError if the text does not fit."""
    return msgspec.convert(json.loads(text), value_type)
