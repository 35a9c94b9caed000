"""One JSON text to a value, at a bounded cost, and the reply that reports a fault."""

import itertools
import json
import re
from typing import Any

from worktreed.server.limits import MOST_NESTING, MOST_VALUES, OverLimit

REFUSED = -32000
_BYTES_A_VALUE = 100
# The closing quote is optional, so that an unfinished string is scanned only once.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(set(range(256)) - _DEPTH_STEPS.keys())


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def decode(text: bytes) -> Any:
    """Raises ValueError or OverLimit."""
    if len(text) > MOST_VALUES or text.count(b"[") + text.count(b"{") > MOST_NESTING:
        _check_shape(text)
    return _decode(text.decode())


def _check_shape(text: bytes) -> None:
    skeleton, strings = _STRING.subn(b"", text, 2 * MOST_VALUES)
    brackets = skeleton.translate(None, _NOT_BRACKETS)
    depths = itertools.accumulate(map(_DEPTH_STEPS.__getitem__, brackets[: 2 * MOST_VALUES]))
    if strings >= 2 * MOST_VALUES or skeleton.count(b",") + len(brackets) // 2 > MOST_VALUES:
        raise OverLimit(f"the message has more than {MOST_VALUES:,} values")
    if max(depths, default=0) > MOST_NESTING:
        raise OverLimit(f"the message is nested more than {MOST_NESTING} deep")


def decoded_size(text: bytes) -> int:
    """An estimate, in bytes."""
    return len(text) + _BYTES_A_VALUE * min(text.count(b","), MOST_VALUES)


def error_reply(number: int, code: str, message: str, hint: str, id: object = None) -> object:
    error = {"code": number, "message": message, "data": {"code": code, "hint": hint}}
    return {"jsonrpc": "2.0", "error": error, "id": id}


def unreadable(cause: Exception) -> object:
    hint = "send UTF-8 JSON, one text a line or each after a Content-Length header"
    return error_reply(-32700, "PARSE_ERROR", f"Parse error: {cause}", hint)


def over_limit(cause: object, id: object = None) -> object:
    hint = "send less at once, or try again later"
    return error_reply(REFUSED, "LIMIT_EXCEEDED", f"Refused: {cause}", hint, id)
