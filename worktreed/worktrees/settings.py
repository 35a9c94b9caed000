"""The table of worktreed's settings, which users keep in `git config`.

To add a setting, add an entry here and run `make docs`, which writes the table into
docs/configuration.md. Read a setting with, for example, `settings.TRASH_RETENTION_S.read(config)`.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from worktreed.base.errors import operational_failure
from worktreed.git.config import Config, is_true

Value = TypeVar("Value")
GuardMode = Literal["deny", "warn", "off"]

_DAY_S = 86400
_MAX_DAYS = 1_000_000
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmg])i?)?b?")
_BYTES_BY_UNIT = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


@dataclass(frozen=True)
class Setting(Generic[Value]):
    """One key in `git config`, with its parser, default and documentation."""

    key: str
    # Turns the user's text into a value. Its ValueError says what the text must be.
    parse: Callable[[str], Value]
    # The default as a user would type it.
    default: str
    # The description for the docs, in Markdown.
    meaning: str

    def read(self, config: Config) -> Value:
        """The value that has the highest priority. Raises Failure if that value is invalid."""
        text = config.get(self.key)
        # An empty value means the default, except that git reads an empty boolean as false.
        if text is None or (not text and self.parse is not is_true):
            text = self.default
        return self._parse(text)

    def read_all(self, config: Config) -> list[Value]:
        """Every value of a setting that may be given many times."""
        return [self._parse(text) for text in config.get_all(self.key)]

    def is_set(self, config: Config) -> bool:
        return bool(config.get(self.key))

    def is_set_by_repository(self, config: Config) -> bool:
        """Whether the repository's own config sets it, as opposed to the user's global one."""
        return self.key.lower() in config.set_by_repository

    @property
    def default_value(self) -> Value:
        return self.parse(self.default)

    def _parse(self, text: str) -> Value:
        try:
            return self.parse(text)
        except ValueError as expected:
            raise operational_failure(
                f"{self.key} is set to '{text}', but must be {expected}",
                f"`git config --show-origin {self.key}` shows where it is set",
            ) from None


def _optional_text(text: str) -> str | None:
    return text or None


def _days_in_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (days := float(text)) <= _MAX_DAYS:
            return days * _DAY_S
    raise ValueError("a number of days, such as 7")


def _size_in_bytes(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise ValueError("a size, such as 10m or 1g")
    return int(float(match[1]) * _BYTES_BY_UNIT[match[2]])


def _guard_mode(text: str) -> GuardMode:
    """A word that we do not know means `deny`, so that a typing error leaves the guard on."""
    word = text.strip().lower()
    if word in ("off", "false", "no", "0"):
        return "off"
    return "warn" if word == "warn" else "deny"


def _name_and_program(text: str) -> tuple[str, str]:
    """The name is empty where only a program is given, and both are for an empty value."""
    name, _, program = (part.strip() for part in text.rpartition("="))
    if program.strip("/"):
        return name, program
    if name:
        raise ValueError("PROGRAM or NAME=PROGRAM")
    return "", ""


ROOT: Setting[str] = Setting(
    "worktreed.root",
    lambda text: text.strip() or ROOT.default,
    ".claude/worktrees",
    "where `create` puts worktrees, from the main checkout; `{repo}` is its name",
)
BASE = Setting(
    "worktreed.base",
    _optional_text,
    "",
    "the default of `--base`, and a branch that work counts as merged into; without it, "
    "`develop`, else the default branch",
)
TRASH_RETENTION_S = Setting(
    "worktreed.trashDays", _days_in_seconds, "7", "how long the trash is kept"
)
SETUP = Setting("worktreed.setup", is_true, "false", "the default of `create --setup`")
POST_SETUP = Setting(
    "worktreed.postSetup",
    _optional_text,
    "",
    "a shell command, run in a worktree at the end of every [setup](provisioning.md); "
    "a failure is `SETUP_FAILED`",
)
PRE_REMOVE = Setting(
    "worktreed.preRemove",
    _optional_text,
    "",
    "a shell command, run in a worktree before its removal; a failure refuses the removal",
)
NOTIFY = Setting(
    "worktreed.notify",
    _optional_text,
    "",
    "`desktop`, or a shell command, to [tell you](waiting.md#get-a-notification) when an agent "
    "is waiting, is done or has failed",
)
GUARD = Setting(
    "worktreed.guard",
    _guard_mode,
    "deny",
    "what the [guard](guard.md) does: `deny`, `warn` or `off`",
)
SNAPSHOTS = Setting(
    "worktreed.snapshots", is_true, "true", "whether uncommitted work is [saved](rescue.md)"
)
SNAPSHOT_FILE_SIZE = Setting(
    "worktreed.snapshotFileSize", _size_in_bytes, "10m", "snapshots skip a file that is larger"
)
SNAPSHOT_RETENTION_S = Setting(
    "worktreed.snapshotDays",
    _days_in_seconds,
    "7",
    "how long a saved version is kept after it was last seen on disk",
)
SNAPSHOT_TOTAL_SIZE = Setting(
    "worktreed.snapshotTotalSize",
    _size_in_bytes,
    "1g",
    "the [size of the snapshot store](rescue.md#bounds); past it, versions are evicted, "
    "and then new files are skipped",
)
PROMPTS = Setting(
    "worktreed.prompts",
    is_true,
    "true",
    "whether the first line of a session's first prompt is kept as its [task](states.md#the-task)",
)
AGENT = Setting(
    "worktreed.agent",
    _name_and_program,
    "",
    "more [programs that are agents](coworkers.md#agents); may be given many times",
)

ALL: list[Setting[Any]] = [each for each in globals().values() if isinstance(each, Setting)]
