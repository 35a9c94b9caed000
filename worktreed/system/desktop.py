"""Says how to show a notification on the desktop: by notify-send, or osascript on macOS."""

import html
import os
from collections.abc import Mapping

from worktreed.system.platform import IS_MACOS

_BUS_ADDRESS = "DBUS_SESSION_BUS_ADDRESS"
_APPLESCRIPT = (
    "on run argv",
    "display notification (item 2 of argv) with title (item 1 of argv)",
    "end run",
)


def notifier_name() -> str:
    return "osascript" if IS_MACOS else "notify-send"


def notifier_arguments(title: str, body: str) -> list[str]:
    """Return the notifier's arguments. The texts are never part of a script that it runs."""
    if IS_MACOS:
        script = [word for line in _APPLESCRIPT for word in ("-e", line)]
        return [*script, "--", title, body]
    # A desktop reads the body as markup, and notify-send expands the backslashes in it.
    body = html.escape(body, quote=False).replace("\\", "\\\\")
    return ["--app-name=worktreed", "--", title, body]


def bus_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the address of the desktop's bus, if `env` lacks it, as a service's may."""
    if env.get(_BUS_ADDRESS):
        return {}
    if address := os.environ.get(_BUS_ADDRESS):
        return {_BUS_ADDRESS: address}
    folder = env.get("XDG_RUNTIME_DIR") or os.environ.get("XDG_RUNTIME_DIR")
    path = f"{folder or f'/run/user/{os.getuid()}'}/bus"
    if not os.path.exists(path):
        return {}
    # An address escapes its special characters as a URL does, and may escape any other.
    escaped = "".join(
        chr(byte) if byte < 128 and (chr(byte).isalnum() or chr(byte) in "/-_.") else f"%{byte:02x}"
        for byte in os.fsencode(path)
    )
    return {_BUS_ADDRESS: f"unix:path={escaped}"}
