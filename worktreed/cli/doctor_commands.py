"""The part of `doctor` that says which of the repository's commands will be skipped."""

from worktreed.base.errors import Failure, as_failure
from worktreed.base.tasks import read_in_thread
from worktreed.cli.doctor_hooks import Check
from worktreed.cli.trust_prompt import open_repo
from worktreed.provision.repo_commands import describe_unapproved, read_repo_commands

_FIX = "read and approve it, in a terminal: worktreectl trust"


async def check_commands(path: str) -> list[Check]:
    try:
        repo = await open_repo(path)
        commands = await read_repo_commands(repo)
        approvals = await read_in_thread(commands.approvals, repo.here.common_dir)
    except (Failure, OSError) as error:
        failure = as_failure(error)
        return [Check("commands", "warn", f"none will run: {failure.message}", failure.hint)]
    checks = [Check("config", "note", warning) for warning in commands.warnings]
    for name, approval in approvals.items():
        subject = f"commands.{name} of {commands.file}"
        if approval == "approved":
            checks.append(Check("commands", "ok", f"{subject} is approved"))
        else:
            detail = f"{subject} {describe_unapproved(approval)}, so it does not run"
            checks.append(Check("commands", "warn", detail, _FIX))
    return checks
