"""Makes and removes worktrees for Claude Code, after `install claude --worktrees`.

Claude Code then sends WorktreeCreate and WorktreeRemove in place of running git. The functions here
choose the folder, the branch and the start point as it would have, and carry out an ordinary create
or removal. subagent_worktrees.py deals with the worktrees for which it sends no WorktreeRemove.
"""

import contextlib
import os
from dataclasses import replace

from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Failure
from worktreed.base.tasks import read_in_thread
from worktreed.git.refs import REMOTE, short_name
from worktreed.git.worktrees import Worktree
from worktreed.hooks.claude_settings import read_base_ref
from worktreed.lifecycle import names, trash_expiry
from worktreed.lifecycle import remove as removing
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.create_request import CreateRequest
from worktreed.lifecycle.removal_checks import RemoveOptions, load_target, would_lose_branch_work
from worktreed.provision.create_with_setup import create_and_set_up
from worktreed.store.state import WorktreeRecord, records_of
from worktreed.tracking.repo import DirectRepo
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases, bases_of
from worktreed.worktrees.layout import creation_root, project_dir

PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
_CLAUDES_ROOT = ".claude/worktrees"


def branch_for(id: str) -> str:
    return f"worktree-{id}"


async def find_or_create(change: ChangeContext, name: str) -> str:
    """Return the path of the worktree that Claude Code calls `name`, and create it if need be."""
    id = name.replace("/", "+")
    await names.check_branch(change.git, branch_for(id))
    names.check_id(id)
    main, *linked = await change.repo.worktrees()
    if existing := await _find(change, main, linked, name, id):
        return existing.path
    await _move_to_session_checkout(change)
    bases = await bases_of(change.repo)
    base = await _choose_base(change, bases, main)
    root = await read_in_thread(creation_root, change.git, bases.config, main)
    request = CreateRequest(
        branch_for(id),
        id,
        base,
        fetch_refs_first=base != "HEAD",
        # If something else has this id in `worktreed.root`, Claude Code's own folder may be free.
        folder=_CLAUDES_ROOT if await read_in_thread(os.path.lexists, f"{root}/{id}") else None,
        claude_name=name,
    )
    return (await create_and_set_up(change, request, setup=None, install=True)).path


async def _find(
    change: ChangeContext, main: Worktree, linked: list[Worktree], name: str, id: str
) -> Worktree | None:
    """Return the worktree that was made for this name, or that is where Claude Code would look."""
    records = await records_of(change.repo)
    root = await read_in_thread(real_path, f"{project_dir(main)}/{_CLAUDES_ROOT}")
    with_records = [(worktree, records.get(worktree.token or "")) for worktree in linked]
    candidates = [
        *(worktree for worktree, record in with_records if record and record.claude_name == name),
        *(worktree for worktree in linked if worktree.path == f"{root}/{id}"),
        *(
            worktree
            for worktree, record in with_records
            if _made_by_release(record, worktree, name)
        ),
    ]
    for worktree in candidates:
        if await change.repo.checkout_of(worktree):
            return worktree
    return None


def _made_by_release(record: WorktreeRecord | None, worktree: Worktree, name: str) -> bool:
    """The first release did not record the name, and wrote a dash for each of its slashes."""
    id = name.replace("/", "-")
    return bool(
        record
        and not (record.claude_name or record.adopted)
        and (worktree.id, record.branch) == (id, branch_for(id))
    )


async def _move_to_session_checkout(change: ChangeContext) -> None:
    """Make the change act from the checkout that the session is in.

    `claude --worktree` names the main checkout in its event, even if it was started in a linked
    one. Only the project's folder then tells where it was started.
    """
    here, project = change.repo.here, change.caller.env.get(PROJECT_VARIABLE, "")
    if project.startswith("/") and not here.linked:
        with contextlib.suppress(Failure):
            if (started_in := await change.repo.locate(project)).common_dir == here.common_dir:
                change.repo = DirectRepo(change.git, started_in)


async def _choose_base(change: ChangeContext, bases: Bases, main: Worktree) -> str | None:
    """Return the ref at which Claude Code would start, or None to use the base of `create`."""

    def read_setting() -> str | None:
        agent = ProcessScan(agent_kinds(bases.config)).nearest_agent(change.caller.pid)
        project = change.caller.env.get(PROJECT_VARIABLE) or str(change.repo.here)
        return read_base_ref(change.caller.env, agent.argv if agent else (), project, main.path)

    base_ref = await read_in_thread(read_setting)
    if base_ref == "head":
        return "HEAD"
    if base_ref is None and (settings.BASE.read(bases.config) or bases.refs_of("develop")):
        return None
    default_refs = bases.refs_of(bases.default_branch) if bases.default_branch else []
    return next((short_name(ref) for ref in default_refs if ref.startswith(REMOTE)), "HEAD")


async def remove(change: ChangeContext, path: str) -> str:
    """Move the worktree to the trash and return its path, or raise Failure if it is kept.

    Claude Code would delete the worktree's branch too, and so do we unless that would lose work.
    """
    worktree = await removing.find(change, path, path)
    await trash_expiry.expire(change)
    target, options = await load_target(change, worktree.git_dir), RemoveOptions()
    if worktree.branch == branch_for(worktree.id) and not await would_lose_branch_work(
        change, target, options
    ):
        options = replace(options, delete_branch=True)
    await removing.remove(change, worktree, options, [])
    return worktree.path
