"""Decodes one JSON message at a bounded cost, and builds JSON-RPC error replies."""

import itertools
import json
from typing import Any

from worktreed.server.limits import MAX_NESTING, MAX_VALUES, LimitExceeded

# This is the JSON-RPC error number for every failure that has no standard number.
SERVER_ERROR = -32000
# Once decoded, an object with one member takes about this many bytes, and so does a member together
# with its key.
_BYTES_PER_VALUE = 200
_CHUNK_BYTES = 1 << 18
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(set(range(256)) - _DEPTH_STEPS.keys())


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parse_int(digits: str) -> int:
    """Convert a number in Python code, because each call of Python code lets other threads run.

    Long numbers are slow to convert, so the decoder's own conversion would hold those threads up.
    """
    return int(digits)


_decode = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=_parse_int).decode


def decode(text: bytes) -> Any:
    """Parse a message. Raise ValueError if it is not JSON, or LimitExceeded if too complex."""
    if len(text) > MAX_VALUES or text.count(b"[") + text.count(b"{") > MAX_NESTING:
        _check_values_and_nesting(text)
    return _decode(text.decode())


def _check_values_and_nesting(text: bytes) -> None:
    """Raise LimitExceeded if the text has too many values or is nested too deeply.

    The text is scanned in chunks, because no other thread can run during one operation on bytes.
    """
    quotes = commas = 0
    brackets = escape = b""
    for start in range(0, len(text), _CHUNK_BYTES):
        chunk = (escape + text[start : start + _CHUNK_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if chunk.endswith(b"\\") else b""
        # Every second part lies outside the strings.
        parts = chunk.replace(b'\\"', b"").split(b'"')
        outside_strings = b"".join(parts[quotes % 2 :: 2])
        quotes, commas = quotes + len(parts) - 1, commas + outside_strings.count(b",")
        brackets += outside_strings.translate(None, _NOT_BRACKETS)
        if quotes >= 4 * MAX_VALUES or commas + len(brackets) // 2 > MAX_VALUES:
            raise LimitExceeded(f"the message has more than {MAX_VALUES:,} values")
    depths = itertools.accumulate(map(_DEPTH_STEPS.__getitem__, brackets))
    if max(depths, default=0) > MAX_NESTING:
        raise LimitExceeded(f"the message is nested more than {MAX_NESTING} deep")


def decoded_size(text: bytes) -> int:
    """Estimate how many bytes of memory the message will take once it is decoded."""
    # A single wide character makes Python use four bytes for every character of the string.
    width = 1 if text.isascii() and b"\\u" not in text else 5
    values = text.count(b",") + text.count(b"{") + text.count(b"[")
    return width * len(text) + _BYTES_PER_VALUE * min(values, MAX_VALUES)


def error_reply(number: int, code: str, message: str, hint: str, id: object = None) -> object:
    error = {"code": number, "message": message, "data": {"code": code, "hint": hint}}
    return {"jsonrpc": "2.0", "error": error, "id": id}


def parse_error_reply(cause: Exception) -> object:
    hint = "send UTF-8 JSON, either one message per line or each after a Content-Length header"
    return error_reply(-32700, "PARSE_ERROR", f"Parse error: {cause}", hint)


def limit_exceeded_reply(cause: object, id: object = None) -> object:
    hint = "send less at once, or try again later"
    return error_reply(SERVER_ERROR, "LIMIT_EXCEEDED", f"Refused: {cause}", hint, id)
