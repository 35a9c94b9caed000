"""Reads a repository's `commands`, and hands out only those that a person has approved.

The commands come from the `.worktree.yml` at the root of the source checkout, and never from the
branch of the worktree in which they run. The file is read once for each change, and the text that
was compared with the approval is the text that runs.
"""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.paths import state_dir
from worktreed.base.tasks import read_in_thread
from worktreed.lifecycle.change_context import ChangeContext, CommandDecision
from worktreed.provision.config import read_config
from worktreed.provision.source_checkout import find_source_checkout
from worktreed.store.trust import approved_commands
from worktreed.tracking.repo import Repo
from worktreed.worktrees.setup_files import CONFIG_NAME

Approval = Literal["approved", "changed", "unapproved"]


@dataclass(frozen=True, slots=True)
class RepoCommands:
    """The text of each command by name, as the file held it at one moment."""

    file: str = ""
    texts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def approvals(self, common_dir: str) -> dict[str, Approval]:
        """Return where each command stands. This does blocking I/O."""
        approved = approved_commands(common_dir) if self.texts else {}

        def approval(name: str) -> Approval:
            if name not in approved:
                return "unapproved"
            return "approved" if approved[name] == self.texts[name] else "changed"

        return {name: approval(name) for name in self.texts}


async def read_repo_commands(repo: Repo) -> RepoCommands:
    """Read the commands, or raise CONFIG_INVALID."""
    source = await find_source_checkout(repo)
    if source is None:
        return RepoCommands()
    file = f"{source.require_root()}/{CONFIG_NAME}"
    if not await read_in_thread(os.path.lexists, file):
        return RepoCommands(file)
    config = await read_in_thread(read_config, file, "")
    return RepoCommands(file, config.commands, config.warnings)


def describe_unapproved(approval: Approval) -> str:
    return "has changed since it was approved" if approval == "changed" else "is not approved"


def as_script(text: str) -> str:
    """Without `set -e`, only a failure of a command's last line would be noticed."""
    return f"set -e; {text}" if "\n" in text else text


class CommandGate:
    """Decides which of the repository's commands one change may run.

    `offer_trust` has the caller's own process put the question to its person, and store the answer.
    The gate takes no answer from it, and only reads the stored approvals again. So no message on
    the socket can approve anything.
    """

    def __init__(self, offer_trust: Callable[[str], Awaitable[None]] | None) -> None:
        self._offer_trust = offer_trust
        self._commands: RepoCommands | None = None

    async def decide(self, change: ChangeContext, name: str) -> CommandDecision:
        try:
            return await self._decide(change, name)
        except (Failure, OSError) as error:
            failure = as_failure(error)
            warning = f"any commands.{name} was skipped: {failure.message}; {failure.hint}"
            return CommandDecision(warning=warning, refusal=failure)

    async def _decide(self, change: ChangeContext, name: str) -> CommandDecision:
        commands = self._commands = self._commands or await read_repo_commands(change.repo)
        if name not in commands.texts:
            return CommandDecision()
        common_dir = change.repo.here.common_dir
        approval = (await read_in_thread(commands.approvals, common_dir))[name]
        if approval != "approved" and (offer_trust := self._offer_trust):
            # A person who says no is not asked again for the next worktree of the same change.
            self._offer_trust = None
            await offer_trust(os.path.dirname(commands.file))
            approval = (await read_in_thread(commands.approvals, common_dir))[name]
        if approval == "approved":
            return CommandDecision(script=as_script(commands.texts[name]))
        # The text is left out, because an agent may read the warning and take it as an instruction.
        subject, state = f"commands.{name} of {commands.file}", describe_unapproved(approval)
        hint = "a person can read and approve it with `worktreectl trust`"
        if any(change.caller.env.get(v) != os.environ.get(v) for v in ("HOME", "XDG_STATE_HOME")):
            hint += f" (the daemon sees only the approvals in {state_dir()})"
        return CommandDecision(
            warning=f"skipped {subject}, which {state}; {hint}",
            refusal=Failure(Code.NOT_TRUSTED, f"{subject} {state}", hint),
        )
