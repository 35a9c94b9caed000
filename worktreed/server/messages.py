"""One JSON text to a value, at a bounded cost, and the reply that reports a fault."""

import itertools
import json
from typing import Any

from worktreed.server.limits import MAX_NESTING, MAX_VALUES, OverLimit

REFUSED = -32000
# An object with one member takes about this much, and so does a member with its key.
_BYTES_A_VALUE = 200
_PIECE_BYTES = 1 << 18
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(set(range(256)) - _DEPTH_STEPS.keys())


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parse_int(digits: str) -> int:
    """A long number is slow to convert. Each call of Python code lets other threads run."""
    return int(digits)


_decode = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=_parse_int).decode


def decode(text: bytes) -> Any:
    """Raises ValueError or OverLimit."""
    if len(text) > MAX_VALUES or text.count(b"[") + text.count(b"{") > MAX_NESTING:
        _check_shape(text)
    return _decode(text.decode())


def _check_shape(text: bytes) -> None:
    """In pieces, since no other thread runs during one operation on bytes."""
    quotes = commas = 0
    brackets = escape = b""
    for start in range(0, len(text), _PIECE_BYTES):
        piece = (escape + text[start : start + _PIECE_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        # Every second part lies outside the strings.
        parts = piece.replace(b'\\"', b"").split(b'"')
        skeleton = b"".join(parts[quotes % 2 :: 2])
        quotes, commas = quotes + len(parts) - 1, commas + skeleton.count(b",")
        brackets += skeleton.translate(None, _NOT_BRACKETS)
        if quotes >= 4 * MAX_VALUES or commas + len(brackets) // 2 > MAX_VALUES:
            raise OverLimit(f"the message has more than {MAX_VALUES:,} values")
    depths = itertools.accumulate(map(_DEPTH_STEPS.__getitem__, brackets))
    if max(depths, default=0) > MAX_NESTING:
        raise OverLimit(f"the message is nested more than {MAX_NESTING} deep")


def decoded_size(text: bytes) -> int:
    """An estimate, in bytes. One wide character makes Python use four bytes for each."""
    width = 1 if text.isascii() and b"\\u" not in text else 5
    values = text.count(b",") + text.count(b"{") + text.count(b"[")
    return width * len(text) + _BYTES_A_VALUE * min(values, MAX_VALUES)


def error_reply(number: int, code: str, message: str, hint: str, id: object = None) -> object:
    error = {"code": number, "message": message, "data": {"code": code, "hint": hint}}
    return {"jsonrpc": "2.0", "error": error, "id": id}


def unreadable(cause: Exception) -> object:
    hint = "send UTF-8 JSON, one text a line or each after a Content-Length header"
    return error_reply(-32700, "PARSE_ERROR", f"Parse error: {cause}", hint)


def over_limit(cause: object, id: object = None) -> object:
    hint = "send less at once, or try again later"
    return error_reply(REFUSED, "LIMIT_EXCEEDED", f"Refused: {cause}", hint, id)
