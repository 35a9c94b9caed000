"""What a verdict says of work that has gone missing."""

from worktreed.base.errors import Failure
from worktreed.base.logs import log
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.rescue.limits import are_enabled
from worktreed.rescue.snapshots import Snapshots
from worktreed.tracking.facts import Repo

_MOST_NAMED = 5


class LostWork(Model):
    files: list[str]
    # The command that brings them back.
    restore: str


async def lost_work(snapshots: Snapshots, repo: Repo) -> LostWork | None:
    if (root := repo.here.root) is None:
        return None
    try:
        news = await snapshots.news(repo, repo.here)
    except (Failure, OSError) as error:
        log.warning("snapshots.unreadable", cause=str(error))
        return None
    files = [version.path for version in news.versions]
    if not files or not are_enabled(await repo.config()):
        return None
    named = " ".join(shell_word(f"./{file}" if file[0] == "-" else file) for file in files)
    what = named if news.are_newest and len(files) <= _MOST_NAMED else "--lost"
    return LostWork(files, f"worktreectl rescue restore -C {shell_word(root)} {what}")
