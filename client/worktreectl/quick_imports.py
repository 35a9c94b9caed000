"""Provides sockets, signals and JSON without the cost of importing `socket`, `signal` and `json`.

Each of those modules wraps a private C module that loads many times faster. Any release of Python
may change a private module, so only this file uses them, and it falls back on the public ones.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SOCKET_NAMES = (
    "AF_UNIX SOCK_STREAM SOL_SOCKET SHUT_WR socket.close socket.connect socket.getsockopt "
    "socket.recv socket.sendall socket.settimeout socket.shutdown"
)
_SIGNAL_NAMES = "signal SIGPIPE SIGXFSZ SIG_DFL"


def _load(public_name: str, needed_names: str) -> "Any":
    """Return the C module behind a public one if it has all these names, or else the public one."""
    try:
        module = __import__("_" + public_name, globals())
        for dotted_name in needed_names.split():
            found = module
            for name in dotted_name.split("."):
                found = getattr(found, name)
    except (ImportError, AttributeError):
        return __import__(public_name)
    return module


if TYPE_CHECKING:
    import socket as socket
else:
    socket = _load("socket", _SOCKET_NAMES)


def load_signal() -> "Any":
    return _load("signal", _SIGNAL_NAMES)


class _ScannerOptions:
    """The settings that the C scanner otherwise reads from a `json.JSONDecoder`."""

    strict = True
    # Python 3.15 added `array_hook`.
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def encode_json_string(text: str) -> str:
    try:
        import _json

        return _json.encode_basestring_ascii(text)
    except Exception:
        import json

        return json.dumps(text)


def decode_json(text: str) -> "Any":
    """Return the value of a JSON text, or raise ValueError."""
    try:
        import _json

        return _json.make_scanner(_ScannerOptions)(text, 0)[0]  # type: ignore[arg-type]
    except Exception:
        import json

        return json.loads(text)
