"""Works out from Codex's own files whether it would run a hook.

When a person trusts a hook in Codex's `/hooks` screen, Codex stores a hash of the hook in its
`config.toml`, under a key that is made from the hook's position. The tests compare the answers
here with those of Codex's `hooks/list`.
"""

import hashlib
import json
import os
import re
from typing import Literal

from worktreed.base.nested_values import value_at
from worktreed.install.hook_entries import Handler
from worktreed.install.hook_sources import FoundHook, Source, main_checkout

Trust = Literal["trusted", "untrusted", "modified", "disabled"]


def _user_config(sources: list[Source]) -> object:
    return next(each.settings for each in sources if each.path.endswith("/config.toml"))


def _event_label(handler: Handler) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", handler.event).lower()


def _hash_of(handler: Handler) -> str:
    """Codex hashes the hook as compact JSON with sorted keys, after filling in its defaults."""
    timeout = handler.fields.get("timeout")
    is_brief = handler.event in ("SessionEnd", "Interrupt")
    default, longest = (1, 3) if is_brief else (600, float("inf"))
    fields = {
        "type": "command",
        "command": handler.command,
        "timeout": max(1, min(timeout, longest)) if isinstance(timeout, int) else default,
        "async": handler.fields.get("async", False),
    }
    if (message := handler.fields.get("statusMessage")) is not None:
        fields["statusMessage"] = message
    identity: dict[str, object] = {"event_name": _event_label(handler), "hooks": [fields]}
    if handler.matcher is not None:
        identity["matcher"] = handler.matcher
    text = json.dumps(
        identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str
    )
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def trust_of(hook: FoundHook, sources: list[Source]) -> Trust:
    handler, (folder, file) = hook.handler, os.path.split(hook.source.path)
    # Codex resolves the links in CODEX_HOME, but not those in its default folder.
    if hook.source.scope == "user" and os.environ.get("CODEX_HOME"):
        folder = os.path.realpath(folder)
    key = "{}/{}:{}:{}:{}".format(folder, file, _event_label(handler), *handler.position)
    state = value_at(_user_config(sources), "hooks", "state", key)
    if value_at(state, "enabled") is False:
        return "disabled"
    if (trusted_hash := value_at(state, "trusted_hash")) is None:
        return "untrusted"
    return "trusted" if trusted_hash == _hash_of(handler) else "modified"


def trusts_project(root: str, sources: list[Source]) -> bool:
    """Return whether Codex loads the `.codex` folder of the checkout at `root`."""
    for folder in (root, main_checkout(root)):
        if level := value_at(_user_config(sources), "projects", folder, "trust_level"):
            return bool(level == "trusted")
    return False
