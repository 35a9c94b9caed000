"""Making and deleting the branch of a worktree."""

from worktreed.git.config import Config
from worktreed.git.refs import LOCAL
from worktreed.git.runner import ANY_STATUS
from worktreed.lifecycle.change import Change


async def make_branch(change: Change, branch: str, commit: str, reason: str) -> None:
    """Fails if it exists. It gets a reflog even in a bare repository: MERGED depends on that."""
    await change.git.run_despite_locks(
        change.shared, "update-ref", "--create-reflog", "-m", reason, LOCAL + branch, commit, ""
    )


async def delete_branch(change: Change, branch: str, commit: str) -> bool:
    """Only if it is still at `commit`, and no worktree is on it. Returns whether it is gone."""
    if any(worktree.holds(branch) for worktree in await change.repo.worktrees()):
        return False
    await change.git.run_despite_locks(
        change.shared, "update-ref", "--no-deref", "-d", LOCAL + branch, commit, ok=ANY_STATUS
    )
    if LOCAL + branch in (await change.repo.refs()).commits:
        return False
    if branch_config(await change.repo.config(), branch):
        await change.git.run_despite_locks(
            change.shared, "config", "--local", "--remove-section", f"branch.{branch}",
            ok=ANY_STATUS,
        )  # fmt: skip
    return True


def branch_config(config: Config, branch: str) -> dict[str, list[str]]:
    return {
        key: list(values)
        for key, values in config.values.items()
        if key.rpartition(".")[0] == f"branch.{branch}"
    }
