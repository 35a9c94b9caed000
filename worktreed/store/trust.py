"""Stores the repository commands that a person has approved, in the user's state directory.

An approval holds a command's name and exact text, for one repository. A repository is identified by
the path of its git directory together with a random token that is kept there. So a copy of the
repository has no approvals, and neither has another one that is later cloned to the same path.

Only cli/trust_prompt.py may call `approve`. Everything here does blocking I/O.
"""

import os
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from worktreed.base.atomic_write import write_own_file
from worktreed.base.errors import operational_failure
from worktreed.base.locks import folder_lock
from worktreed.base.paths import read_text, state_dir
from worktreed.base.wire import Model, to_json
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
_TOKEN_FILE = "worktreed-trust-token"


class TrustedRepo(Model):
    """One repository's approved commands. `file` is the config that they were read from."""

    token: str
    file: str
    commands: dict[str, str]


class _TrustFile(Versioned):
    """The content of approvals.json. Each key is a repository's git directory."""

    repos: dict[str, TrustedRepo]


def approvals_path() -> str:
    return f"{state_dir()}/trust/approvals.json"


def trusted_repos() -> dict[str, TrustedRepo]:
    if (text := read_text(path := approvals_path())) is None:
        return {}
    try:
        return parse_versioned(path, text, _TrustFile, FORMAT).repos
    except ValueError as error:
        hint = "delete it, and approve again with `worktreectl trust`"
        raise operational_failure(f"{path} is damaged: {error}", hint) from None


def approved_commands(common_dir: str) -> dict[str, str]:
    """Return the text of each approved command, by name."""
    trusted = trusted_repos().get(common_dir)
    return trusted.commands if trusted and _has_token(common_dir, trusted) else {}


def approve(common_dir: str, file: str, commands: Mapping[str, str]) -> None:
    """Approve these texts, each in place of any earlier text of the same name."""
    with _editing() as repos:
        trusted = repos.get(common_dir)
        if not (trusted and _has_token(common_dir, trusted)):
            trusted = repos[common_dir] = TrustedRepo(secrets.token_hex(16), file, {})
            write_own_file(f"{common_dir}/{_TOKEN_FILE}", trusted.token.encode())
        trusted.file = file
        trusted.commands.update(commands)


def revoke(common_dirs: Collection[str]) -> list[TrustedRepo]:
    """Withdraw all approvals of these repositories, and return what was withdrawn."""
    with _editing() as repos:
        return [repos.pop(each) for each in common_dirs if each in repos]


def _has_token(common_dir: str, trusted: TrustedRepo) -> bool:
    return read_text(f"{common_dir}/{_TOKEN_FILE}") == trusted.token


@contextmanager
def _editing() -> Iterator[dict[str, TrustedRepo]]:
    folder = os.path.dirname(path := approvals_path())
    os.makedirs(state_dir(), 0o700, exist_ok=True)
    os.makedirs(folder, 0o700, exist_ok=True)
    with folder_lock(folder):
        repos = trusted_repos()
        yield repos
        write_own_file(path, to_json(_TrustFile(FORMAT, repos)).encode() + b"\n", mode=0o600)
