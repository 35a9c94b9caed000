"""What a verdict says of work that has gone missing, and of protection that has lapsed."""

from worktreed.base.boundaries import log_error
from worktreed.base.errors import Failure, describe
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.notices import recent_notices
from worktreed.rescue.protection import Standing
from worktreed.rescue.snapshots import WARNING_LIFETIME_S, Snapshots
from worktreed.tracking.facts import Repo

_MAX_NAMED = 5
_MAX_NOTICES = 5


class LostWork(Model):
    files: list[str]
    # The command that brings them back.
    restore: str


async def read_lost_work(snapshots: Snapshots, repo: Repo) -> tuple[LostWork | None, list[str]]:
    """The lost work, and warnings about the snapshots and the guard."""
    lost, warnings = None, []
    if (root := repo.here.root) and are_enabled(await repo.config()):
        try:
            standing = await snapshots.news(repo, repo.here)
            lost, warnings = (
                _lost_work(root, standing),
                snapshots.failures(root) + standing.warnings,
            )
        except (Failure, OSError) as error:
            log_error("snapshots.reading", error)
            cause = describe(error)
            warnings = [*snapshots.failures(root), f"the snapshots cannot be read: {cause}"]
    notices = recent_notices(root, WARNING_LIFETIME_S)[-_MAX_NOTICES:]
    return lost, warnings + [notice.message for notice in notices]


def _lost_work(root: str, standing: Standing) -> LostWork | None:
    if not (files := [version.path for version in standing.lost]):
        return None
    what = "--lost"
    if standing.lost_are_newest and len(files) <= _MAX_NAMED:
        what = " ".join(shell_word(f"./{file}" if file[0] == "-" else file) for file in files)
    return LostWork(files, f"worktreectl rescue restore -C {shell_word(root)} {what}")
