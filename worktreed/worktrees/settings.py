"""The table of worktreed's settings, which users keep in `git config`.

To add a setting, add an entry here and run `make docs`, which writes the table into
docs/configuration.md. Read a setting with, for example, `settings.TRASH_RETENTION_S.read(config)`.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from worktreed.base.errors import Failure, operational_failure
from worktreed.git.config import Config

Value = TypeVar("Value")
GuardMode = Literal["deny", "warn", "off"]

DESKTOP = "desktop"

_DAY_S = 86400
_MAX_DAYS = _MAX_MINUTES = 1_000_000
_FALSE_WORDS = ("false", "no", "off", "0")
_TRUE_WORDS = ("true", "yes", "on")
_INTEGER = re.compile(r"[-+]?[0-9]{1,15}")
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
    # What happens while the value is invalid, if the commands that read it go on regardless.
    if_invalid: str = ""
    # Whether every value counts, and not only the one with the highest priority.
    is_repeated: bool = False

    def read(self, config: Config) -> Value:
        """The value that has the highest priority. Raises Failure if that value is invalid."""
        text = config.get(self.key)
        # An empty value means the default, except that git reads an empty boolean as false.
        if text is None or (not text and self.parse is not _boolean):
            text = self.default
        return self._parse(text)

    def read_all(self, config: Config) -> list[Value]:
        """Every value of a setting that may be given many times."""
        return [self._parse(text) for text in config.get_all(self.key)]

    def read_or(self, config: Config, fallback: Value) -> Value:
        """As `read`, but an invalid value gives `fallback`. `problem` tells the user of that."""
        with contextlib.suppress(Failure):
            return self.read(config)
        return fallback

    def problem(self, config: Config) -> Failure | None:
        """Why the value is invalid, and what happens instead. It is None for a valid value."""
        try:
            (self.read_all if self.is_repeated else self.read)(config)
        except Failure as failure:
            return failure
        return None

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
            consequence = self.if_invalid and f"; for now, {self.if_invalid}"
            raise operational_failure(
                f"{self.key} is set to '{text}', but must be {expected}{consequence}",
                f"`git config --show-origin {self.key}` shows where it is set",
            ) from None


def _optional_text(text: str) -> str | None:
    return text or None


def _boolean(text: str) -> bool:
    """Like git, refuse an unknown word: `flase` must not turn on what it was meant to turn off."""
    word = text.strip().lower()
    if _INTEGER.fullmatch(word):
        return int(word) != 0
    if word and word not in (*_TRUE_WORDS, *_FALSE_WORDS):
        raise ValueError("true or false")
    return word in _TRUE_WORDS


def _notify_command(text: str) -> str | None:
    """Read a boolean as a switch. The shell would run `true`, notify nobody and report success."""
    word = text.strip().lower()
    if word in ("1", *_TRUE_WORDS):
        return DESKTOP
    return None if word in ("", *_FALSE_WORDS) else text


def _days_in_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (days := float(text)) <= _MAX_DAYS:
            return days * _DAY_S
    raise ValueError("a number of days, such as 7")


def _minutes_in_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (minutes := float(text)) <= _MAX_MINUTES:
            return minutes * 60
    raise ValueError("a number of minutes above 0, such as 30")


def _size_in_bytes(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise ValueError("a size, such as 10m or 1g")
    return int(float(match[1]) * _BYTES_BY_UNIT[match[2]])


def _guard_mode(text: str) -> GuardMode:
    word = text.strip().lower()
    if word in _FALSE_WORDS:
        return "off"
    if word not in ("deny", "warn", "1", *_TRUE_WORDS):
        raise ValueError("deny, warn or off")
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
TRASH_WARNING_SIZE = Setting(
    "worktreed.trashSize",
    _size_in_bytes,
    "10g",
    "past this [size of the trash](safety.md#the-size-of-the-trash), `status` and `doctor` warn; "
    "nothing is deleted early",
    if_invalid="the default is used",
)
SETUP = Setting("worktreed.setup", _boolean, "false", "the default of `create --setup`")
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
CHECK = Setting(
    "worktreed.check",
    lambda text: text.strip() or None,
    "",
    "a shell command that must [pass](checks.md) before a landing; it wins over `commands.check`",
)
CHECK_TIMEOUT_S = Setting(
    "worktreed.checkMinutes",
    _minutes_in_seconds,
    "30",
    "how long a [check](checks.md#the-deadline) may run",
)
PULL_REQUESTS = Setting(
    "worktreed.pullRequests",
    _boolean,
    "false",
    "whether [pull requests](pull-requests.md) are looked up without `--pr`",
    if_invalid="none is looked up",
)
PULL_REQUEST_REMOTE = Setting(
    "worktreed.pullRequestRemote",
    _optional_text,
    "",
    "the remote that has the pull requests; without it, the one that `gh` or `glab` was told to "
    "use, else `upstream`, else `origin`",
)
COMPOSE_PROJECT = Setting(
    "worktreed.composeProject",
    _boolean,
    "true",
    "whether each worktree gets its own [Compose project](ports.md#compose-projects)",
    if_invalid="each worktree gets its own",
)
NOTIFY = Setting(
    "worktreed.notify",
    _notify_command,
    "",
    "`desktop`, or a shell command, to [tell you](waiting.md#get-a-notification) when an agent "
    "is waiting, is done or has failed",
)
GUARD = Setting(
    "worktreed.guard",
    _guard_mode,
    "deny",
    "what the [guard](guard.md) does: `deny`, `warn` or `off`",
    if_invalid="the guard denies",
)
SNAPSHOTS = Setting(
    "worktreed.snapshots",
    _boolean,
    "true",
    "whether uncommitted work is [saved](rescue.md)",
    if_invalid="snapshots are taken",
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
    _boolean,
    "true",
    "whether the first line of each prompt is kept, for `rewind --list` and as a session's "
    "[task](states.md#the-task)",
    if_invalid="no text of a prompt is kept",
)
NOTICES = Setting(
    "worktreed.notices",
    _boolean,
    "true",
    "whether an agent is [told](notices.md) when its edit will conflict, and when `land`, `sync`, "
    "`undo` or `rewind` changes its checkout",
    if_invalid="agents are told",
)
AGENT = Setting(
    "worktreed.agent",
    _name_and_program,
    "",
    "more [programs that are agents](coworkers.md#agents); may be given many times",
    is_repeated=True,
)

ALL: list[Setting[Any]] = [each for each in globals().values() if isinstance(each, Setting)]
