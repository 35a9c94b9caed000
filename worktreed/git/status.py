"""`git status`, typed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from worktreed.git.location import Location
from worktreed.git.runner import Git, records

# How many space-separated fields come before the path, by the kind of porcelain v2 entry.
_FIELDS_BEFORE_PATH = {"1": 8, "2": 9, "u": 10, "?": 1, "!": 1}


@dataclass(frozen=True, slots=True)
class Status:
    head: str | None
    branch: str | None
    upstream: str | None
    upstream_gone: bool
    ahead: int
    behind: int
    # One for each line of `git status --porcelain`, in v2 form. A rename's origin follows a NUL.
    entries: tuple[str, ...]

    @property
    def dirty_count(self) -> int:
        return len(self.entries)


def path_of(entry: str) -> str:
    return entry.partition("\0")[0].split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1]


async def read_status(
    git: Git,
    location: Location,
    *options: str,
    config: Mapping[str, str] = {},
    env: Mapping[str, str] = {},
    pass_fds: Sequence[int] = (),
) -> Status:
    location.require_root()
    command = "status", "--porcelain=v2", "--branch", "-z", *options
    answer = await git.read(location, *command, config=config, env=env, pass_fds=pass_fds)
    headers: dict[str, str] = {}
    entries = []
    fields = iter(records(answer.stdout))
    for field in fields:
        if field[0] == "#":
            name, _, value = field[2:].partition(" ")
            headers[name] = value
        else:
            entries.append(f"{field}\0{next(fields)}" if field[0] == "2" else field)
    ahead, behind = headers.get("branch.ab", "+0 -0").split()
    branch, upstream = headers["branch.head"], headers.get("branch.upstream")
    born = headers["branch.oid"] != "(initial)"
    return Status(
        head=headers["branch.oid"] if born else None,
        branch=None if branch == "(detached)" else branch,
        upstream=upstream,
        upstream_gone=born and upstream is not None and "branch.ab" not in headers,
        ahead=int(ahead),
        behind=-int(behind),
        entries=tuple(entries),
    )
