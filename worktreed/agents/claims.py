"""Implements `claim` and `release`, by which a process says that it is working in a checkout.

A claim writes a marker file, which shows up in other callers' verdicts. It also writes a baseline:
a record of the checkout's status and stash, against which the claimant's own verdicts later detect
changes. `claim_files.py` describes the files.
"""

import contextlib
import os
import time
from dataclasses import astuple
from datetime import UTC, datetime
from typing import Annotated

from worktreed.agents.caller import Caller
from worktreed.agents.caller_identity import identify_caller
from worktreed.agents.claim_digests import MAX_DIGESTED_FILE_BYTES, config_digests, content_digest
from worktreed.agents.claim_files import (
    COMPANION_NAME,
    FORMAT,
    BaselineDetails,
    ClaimFiles,
    ClaimIdentity,
    files_of,
    read_companion_file,
)
from worktreed.agents.claim_liveness import UNVERIFIABLE_LIFETIME_S, read_claims
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import operational_failure
from worktreed.base.locks import locked
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import printable
from worktreed.base.wire import Model, about, to_json
from worktreed.git.stash import read_stash, stash_line
from worktreed.system.machine import host_name, machine_id
from worktreed.system.pid_spaces import pid_space
from worktreed.system.processes import process_start_id
from worktreed.tracking.dirty_files import Stamp, dirty_files
from worktreed.tracking.repo import Repo

_LOCK_TIMEOUT_S = 60
_MAX_DIGESTED_TOTAL_BYTES = 16 * MAX_DIGESTED_FILE_BYTES


class Claim(Model):
    """The claim that was made, and the files that record it."""

    pid: Annotated[int, about("The pid of the process that holds the claim.")]
    marker: Annotated[str, about("The absolute path of the marker file, which others see.")]
    baseline_status: Annotated[
        str, about("The absolute path of the saved `git status --porcelain=v2 --branch`.")
    ]
    baseline_stash: Annotated[str, about("The absolute path of the saved `git stash list`.")]
    warnings: Annotated[
        list[str], about("Warnings for the user, such as that no process has this pid.")
    ]


class Release(Model):
    """The result of releasing a process's claim on a checkout."""

    pid: Annotated[int, about("The pid of the process whose claim was to be released.")]
    released: Annotated[
        bool, about("True if a claim was deleted, and false if the process held none here.")
    ]


async def claim(repo: Repo, caller: Caller, pid: int | None) -> Claim:
    """Claim the checkout for `pid`, or else for the caller. Claiming again takes a new baseline."""
    here, config = repo.here, await repo.config()
    root = here.require_root()
    scan = ProcessScan(agent_kinds(config))
    pid = pid or await _claim_pid(scan, caller)
    files = files_of(here.git_dir, pid)

    status = await repo.git.read(here, "status", "--porcelain=v2", "--branch")
    stash = await read_stash(repo.git, here.repo_location)
    dirty = await dirty_files(repo, here, await repo.status(here))
    stamps_and_digests = await finish_in_thread(_stamps_and_digests, root, dirty.stamps)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    marker = f"pid={pid}\nstarted={started}\nhost={host_name()}\ncwd={printable(root)}\n"
    identity = await read_in_thread(_claim_identity, marker, pid, caller)

    def write() -> None:
        stash_lines = "".join(stash_line(*numbered) + "\n" for numbered in enumerate(stash))
        write_own_file(files.stash, os.fsencode(stash_lines))
        write_own_file(files.status, status.stdout)
        details = BaselineDetails(
            FORMAT,
            status_written_ns=os.stat(files.status).st_mtime_ns,
            files=stamps_and_digests,
            stash=[entry.commit for entry in stash],
            config=config_digests(config),
        )
        write_own_file(files.details, to_json(details).encode())
        write_own_file(files.identity, to_json(identity).encode())
        # The marker is written last, so that whoever finds it also finds the other files.
        write_own_file(files.marker, os.fsencode(marker))

    # The lock is needed because subagents share one pid, and may all claim at the same time. It is
    # not on the git directory, which a change such as `create` locks while the user's hooks run.
    async with locked(f"{here.common_dir}/objects/", _LOCK_TIMEOUT_S):
        try:
            await finish_in_thread(write)
        finally:
            await finish_in_thread(_delete_leftovers, here.git_dir, scan, caller)
    has_no_process = not identity.birth and caller.pid and not caller.sandboxed
    warnings = (
        [f"no process has pid {pid}, so this claim is already stale"] if has_no_process else []
    )
    return Claim(pid, files.marker, files.status, files.stash, warnings)


async def release(repo: Repo, caller: Caller, pid: int | None) -> Release:
    pid = pid or await _claim_pid(ProcessScan(agent_kinds(await repo.config())), caller)
    return Release(pid, await finish_in_thread(delete_claim, files_of(repo.here.git_dir, pid)))


def holds_claim(git_dir: str, pid: int) -> bool:
    """Return whether this process, not an earlier one with its pid, has a claim.

    This does blocking I/O.
    """
    files = files_of(git_dir, pid)
    identity = read_companion_file(files.identity, ClaimIdentity)
    return (
        os.path.lexists(files.marker)
        and identity is not None
        and identity.birth == process_start_id(pid)
    )


async def _claim_pid(scan: ProcessScan, caller: Caller) -> int:
    if pid := (await read_in_thread(identify_caller, scan, caller)).claim_pid:
        return pid
    raise operational_failure(
        "the daemon cannot see the calling process", "give the process's pid with --pid"
    )


def _claim_identity(marker: str, pid: int, caller: Caller) -> ClaimIdentity:
    if not caller.pid:
        return ClaimIdentity(FORMAT, marker, "unknown", None)
    if caller.sandboxed and str(pid) == caller.env.get("CLAUDE_PID"):
        # The pid belongs to a process outside the sandbox, so we can learn nothing more about it.
        return ClaimIdentity(FORMAT, marker, None, None, machine_id())
    return ClaimIdentity(FORMAT, marker, pid_space(), process_start_id(pid), machine_id())


def _stamps_and_digests(root: str, stamps: dict[str, Stamp]) -> dict[str, tuple[Stamp, str | None]]:
    """Pair each file's stamp with its digest. The smallest files are digested, up to a limit."""
    found, total = {}, 0
    for path, stamp in sorted(stamps.items(), key=lambda item: item[1]):
        total += stamp[0]
        digest = (
            content_digest(f"{root}/{path}", stamp) if total <= _MAX_DIGESTED_TOTAL_BYTES else None
        )
        found[path] = stamp, digest
    return found


def delete_claim(files: ClaimFiles) -> bool:
    """Delete all of a claim's files, and return whether its marker existed."""
    existed = os.path.lexists(files.marker)
    for path in astuple(files):
        delete_own_file(path)
    return existed


def _delete_leftovers(git_dir: str, scan: ProcessScan, caller: Caller) -> None:
    """Delete companion files that have no marker, and our stale claims that are over a day old.

    A shell script that releases a claim deletes the marker, but leaves the companion files behind.
    """
    claims_by_marker = {each.file: each for each in read_claims(git_dir, scan)}
    for match in filter(None, map(COMPANION_NAME.fullmatch, names_in(git_dir))):
        files = files_of(git_dir, match[1])
        with contextlib.suppress(OSError):
            if (found := claims_by_marker.get(files.marker)) is None:
                delete_own_file(f"{git_dir}/{match[0]}")
            elif not (found.is_live or caller.sandboxed) and (
                time.time() - os.lstat(files.marker).st_mtime > UNVERIFIABLE_LIFETIME_S
            ):
                delete_claim(files)
