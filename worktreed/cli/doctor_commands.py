"""The part of `doctor` that says which commands will be skipped, and what checks a landing."""

import os

from worktreed.base.errors import Failure, as_failure
from worktreed.base.tasks import read_in_thread
from worktreed.cli.doctor_check import Check
from worktreed.cli.trust_prompt import open_repo
from worktreed.git.config import Config
from worktreed.landing.missed_check import slip_in_config
from worktreed.landing.scratch import scratch_folder
from worktreed.provision.repo_commands import describe_unapproved, read_repo_commands
from worktreed.worktrees import settings

_FIX = "read and approve it, in a terminal: worktreectl trust"


async def check_commands(path: str, config: Config) -> list[Check]:
    try:
        repo = await open_repo(path)
        commands = await read_repo_commands(repo)
        approvals = await read_in_thread(commands.approvals, repo.here.common_dir)
    except (Failure, OSError) as error:
        failure = as_failure(error)
        return [Check("commands", "warn", f"none will run: {failure.message}", failure.hint)]
    checks = [Check("config", "note", warning) for warning in commands.warnings]
    has_own_check = settings.CHECK.read(config) is not None
    for name, approval in approvals.items():
        subject = f"commands.{name} of {commands.file}"
        if name == "check" and has_own_check:
            detail = f"{subject} is not used, because {settings.CHECK.key} is set"
            checks.append(Check("commands", "note", detail))
        elif approval == "approved":
            checks.append(Check("commands", "ok", f"{subject} is approved"))
        else:
            result = "every landing is refused" if name == "check" else "it does not run"
            detail = f"{subject} {describe_unapproved(approval)}, so {result}"
            checks.append(Check("commands", "warn", detail, _FIX))
    has_check = has_own_check or "check" in approvals
    if not has_check and (slip := await read_in_thread(slip_in_config, commands.file)):
        fix = "write `check: COMMAND` under `commands`, in .worktree.yml"
        checks.append(Check("check", "warn", f"landings are not checked: {slip}", fix))
    if os.path.isdir(folder := scratch_folder(repo.here.common_dir)):
        detail = f"the scratch worktree and the logs of checks are in {folder}; you may delete it"
        checks.append(Check("check", "ok", detail))
    return checks
