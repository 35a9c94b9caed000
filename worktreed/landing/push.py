"""Pushes a landed commit to the target's branch on its remote, never by force."""

import contextlib
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.text import abbreviated_list, plural
from worktreed.git.location import Location
from worktreed.git.refs import LOCAL, REMOTE
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S
from worktreed.landing.land_plan import LandPlan
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fetch import fetch, list_remote_refs
from worktreed.worktrees.bases import bases_of

_MAX_COMMITS_NAMED = 10
_MAX_LINES_QUOTED = 25


@dataclass(frozen=True, slots=True)
class Push:
    """A push of the target. `others` describes the commits, not of this landing, that go along."""

    remote: str
    branch: str
    others: list[str]

    def describe_others(self, verb: str) -> str:
        return (
            f"the push {verb} {plural(len(self.others), 'earlier commit')} of {self.branch} too: "
            f"{abbreviated_list(self.others, _MAX_COMMITS_NAMED)}"
        )


async def plan_push(change: ChangeContext, plan: LandPlan) -> Push:
    """Choose the remote as `git push` does, or raise PUSH_REJECTED if there is none."""
    bases, branch = plan.state.bases, plan.destination.branch
    keys = (f"branch.{branch}.pushRemote", "remote.pushDefault")
    remote = next(filter(None, map(bases.config.get, keys)), None)
    if plan.destination.upstream_ref:
        remote = remote or plan.destination.upstream_ref[len(REMOTE) : -len(branch) - 1]
    if not (remote := remote or bases.remote_of(branch)):
        hint = "add one with `git remote add`, or leave out --push"
        raise Failure(Code.PUSH_REJECTED, "the repository has no remote to push to", hint)
    upstream = (bases.config.get(f"branch.{branch}.merge") or branch).removeprefix(LOCAL)
    is_new = f"{REMOTE}{remote}/{branch}" not in bases.refs.commits
    if (
        is_new
        and upstream != branch
        and remote == bases.config.get(f"branch.{branch}.remote")
        and bases.config.get("push.default") != "current"
    ):
        raise Failure(
            Code.PUSH_REJECTED,
            f"{branch} tracks {remote}/{upstream}, but the push would make a new {remote}/{branch}",
            "leave out --push, and then push with git to the branch that you mean",
        )
    published = bases.refs.commits.get(f"{REMOTE}{remote}/{branch}") or f"--remotes={remote}"
    listed = await change.git.read(
        change.repo_location, "rev-list", "--oneline", "--encoding=UTF-8", plan.destination.onto,
        "--not", published, "--",
    )  # fmt: skip
    return Push(remote, branch, listed.text.split("\n") if listed.text else [])


async def push_commit(
    change: ChangeContext, plan: LandPlan, push: Push, target: Location | None, commit: str
) -> None:
    """Push through the user's pre-push hook. Raise PUSH_REJECTED unless the remote took it."""
    await change.progress(f"Pushing {push.branch} to {push.remote}")
    # git looks for a relative remote and for relative hooks from the folder that it runs in. Both
    # are set up for the main checkout, or for the worktree that stands for it in a bare layout.
    main, ref = plan.state.worktrees[0], LOCAL + push.branch
    where = str(target or plan.source.checkout) if main.bare else main.path
    done = await change.git.run(
        where, "push", "--no-follow-tags", "--", push.remote, f"{commit}:{ref}",
        ok=ANY_STATUS, timeout=LONG_TIMEOUT_S,
    )  # fmt: skip
    if done.status and not await _has_arrived(change, push, commit):
        said = (done.stdout + done.stderr).decode(errors="surrogateescape").splitlines()
        raise Failure(
            Code.PUSH_REJECTED,
            f"the push of {push.branch} to {push.remote} failed",
            "if the remote has newer commits, land again; otherwise fix what git reports",
            [line for line in said if line.strip() and not line.startswith("hint:")][
                -_MAX_LINES_QUOTED:
            ],
        )
    if push.others:
        change.warn(push.describe_others("published"))
    # A bare clone has no refspec by which git would update the remote-tracking ref itself.
    with contextlib.suppress(Failure, OSError):
        bases = await bases_of(change.repo)
        if bases.refs.commits.get(f"{REMOTE}{push.remote}/{push.branch}") != commit:
            await fetch(change, bases, [f"{push.remote}/{push.branch}"])


async def _has_arrived(change: ChangeContext, push: Push, commit: str) -> bool:
    """The connection can break after the remote has taken the commit."""
    ref = LOCAL + push.branch
    with contextlib.suppress(Failure):
        return (await list_remote_refs(change, push.remote, ref)).get(ref) == commit
    return False
