"""Compares the scratch daemon's answers with those of plain git, under random edits."""

from worktreed.api.daemon import WatchedRepo
from worktreed.api.method import Params, QueryParams
from worktreed.api.precheck import precheck
from worktreed.base.text import plural
from worktreed.cli.self_test.random_edits import UPSTREAM, RandomEdits
from worktreed.cli.self_test.scratch import TIMEOUT_S, Scratch, step_failure
from worktreed.client import DAEMON_SETTLE, DAEMON_STATUS, Client
from worktreed.tracking.repo import TreeReport

_EDITS_SHOWN = 4


class CacheComparison:
    """One run of edits. `watcher` names the cache's back end, once the daemon has said it."""

    def __init__(self, scratch: Scratch, seed: int) -> None:
        self.watcher: str | None = None
        self._scratch = scratch
        self._edits = RandomEdits(scratch, seed)
        self._history: list[str] = []
        self._answers = self._cached_answers = 0
        self._tree: TreeReport | None = None

    def compare_with_git(self, edits: int) -> str:
        with Client(timeout_s=TIMEOUT_S) as client:
            self._ask_daemon(client)
            for _ in range(edits):
                # Once the daemon has settled, the cache holds an answer that the edit may outdate.
                self._note_cache(client.call(DAEMON_SETTLE, Params()).repos)
                self._history.append(self._edits.make_one())
                at_once = self._ask_daemon(client)
                expected = self._ask_git()
                self._require_same(at_once, expected, "at once")
                before = self._note_cache(client.call(DAEMON_SETTLE, Params()).repos)
                self._require_same(self._ask_daemon(client), expected, "when asked again")
                after = self._note_cache(client.call(DAEMON_STATUS, Params()).repos)
                self._cached_answers += before is not None and before == after
        return f"{self._answers} answers equal git's, over {plural(edits, 'random edit')}"

    def require_cached_answers(self) -> str:
        """Fail unless the cache answered, since answers that came from git prove nothing."""
        if not (self._cached_answers and self._tree):
            reason = self._tree.reason if self._tree else "the repository was not watched"
            raise step_failure(
                f"the cache never answered, so it was not tested: {reason or 'git ran every time'}"
            )
        return (
            f"{plural(self._cached_answers, 'answer')} needed no git; refreshes: "
            f"{self._tree.full_refreshes} full, {self._tree.partial_refreshes} partial"
        )

    def _note_cache(self, repos: list[WatchedRepo]) -> int | None:
        """Return how often the cache has run git, or None if the cache cannot answer."""
        self.watcher = repos[0].watcher if repos else None
        self._tree = tree = repos[0].worktrees[0] if repos and repos[0].worktrees else None
        return tree.full_refreshes + tree.partial_refreshes if tree and tree.cached else None

    def _ask_daemon(self, client: Client) -> str:
        answer = client.call(precheck, QueryParams(path=self._scratch.repo))
        return _describe(answer.dirty_count, answer.ahead, answer.behind)

    def _ask_git(self) -> str:
        status = self._scratch.git("--no-optional-locks", "status", "--porcelain")
        counts = self._scratch.git("rev-list", "--left-right", "--count", f"HEAD...{UPSTREAM}")
        return _describe(status.count("\n"), *map(int, counts.split()))

    def _require_same(self, answer: str, expected: str, when: str) -> None:
        self._answers += 1
        if answer != expected:
            raise step_failure(
                f"after edit {len(self._history)}, the daemon said {answer} {when}, but git says "
                f"{expected}; the last edits: {'; '.join(self._history[-_EDITS_SHOWN:])}"
            )


def _describe(changed: int, ahead: int, behind: int) -> str:
    return f"({changed} changed, {ahead} ahead, {behind} behind)"
