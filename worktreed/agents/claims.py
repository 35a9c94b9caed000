"""`claim` and `release`: a marker that others see, and a baseline for the claimant's verdicts."""

import contextlib
import os
import time
from dataclasses import astuple
from datetime import UTC, datetime

from worktreed.agents.caller import Caller, identify_caller
from worktreed.agents.claim_digests import MAX_DIGESTED, config_digests, content_digest
from worktreed.agents.claim_files import (
    FORMAT,
    OUR_NAME,
    BaselineDetails,
    ClaimFiles,
    ClaimIdentity,
    files_of,
    read_extension,
)
from worktreed.agents.markers import UNVERIFIABLE_LIFETIME_S, read_claims
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import operational
from worktreed.base.locks import locked
from worktreed.base.paths import names_in
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import printable
from worktreed.base.wire import Model, to_json
from worktreed.git.stash import read_stash, stash_line
from worktreed.tracking.dirty_files import Stamp, dirty_files
from worktreed.tracking.facts import Repo
from worktreed.watch.processes import birth, pid_space

_LOCK_PATIENCE_S = 60
_MAX_DIGESTED_BYTES = 16 * MAX_DIGESTED


class Claim(Model):
    pid: int
    marker: str
    baseline_status: str
    baseline_stash: str
    warnings: list[str]


class Release(Model):
    pid: int
    # False if it held no claim.
    released: bool


async def claim(repo: Repo, caller: Caller, pid: int | None) -> Claim:
    """Claiming again takes a new baseline."""
    here, config = repo.here, await repo.config()
    root = here.require_root()
    scan = ProcessScan(agent_kinds(config))
    pid = pid or await _claim_pid(scan, caller)
    files = files_of(here.git_dir, pid)

    status = await repo.git.read(here, "status", "--porcelain=v2", "--branch")
    stash = await read_stash(repo.git, here.shared)
    dirty = await dirty_files(repo, here, await repo.status(here))
    fingerprints = await finish_in_thread(_fingerprints, root, dirty.stamps)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    marker = f"pid={pid}\nstarted={started}\nhost={os.uname().nodename}\ncwd={printable(root)}\n"
    identity = await read_in_thread(_identity, marker, pid, caller)

    def write() -> None:
        stash_lines = "".join(stash_line(*numbered) + "\n" for numbered in enumerate(stash))
        write_own_file(files.stash, os.fsencode(stash_lines))
        write_own_file(files.status, status.stdout)
        details = BaselineDetails(
            FORMAT,
            status_written_ns=os.stat(files.status).st_mtime_ns,
            files=fingerprints,
            stash=[entry.commit for entry in stash],
            config=config_digests(config),
        )
        write_own_file(files.details, to_json(details).encode())
        write_own_file(files.identity, to_json(identity).encode())
        # Last, so that whoever finds the marker finds the rest.
        write_own_file(files.marker, os.fsencode(marker))

    # Subagents share a pid, and may all claim at once.
    async with locked(here.git_dir + "/", _LOCK_PATIENCE_S):
        try:
            await finish_in_thread(write)
        finally:
            await finish_in_thread(_sweep, here.git_dir, scan, caller)
    lapsed = not identity.birth and caller.pid and not caller.sandboxed
    warnings = [f"no process has pid {pid}, so this claim is already stale"] if lapsed else []
    return Claim(pid, files.marker, files.status, files.stash, warnings)


async def release(repo: Repo, caller: Caller, pid: int | None) -> Release:
    pid = pid or await _claim_pid(ProcessScan(agent_kinds(await repo.config())), caller)
    return Release(pid, await finish_in_thread(delete_claim, files_of(repo.here.git_dir, pid)))


def holds_claim(git_dir: str, pid: int) -> bool:
    """Whether this very process has one there. Blocks."""
    files = files_of(git_dir, pid)
    identity = read_extension(files.identity, ClaimIdentity)
    return os.path.lexists(files.marker) and identity is not None and identity.birth == birth(pid)


async def _claim_pid(scan: ProcessScan, caller: Caller) -> int:
    if pid := (await read_in_thread(identify_caller, scan, caller)).claim_pid:
        return pid
    raise operational("the daemon cannot see the calling process", "name one with --pid")


def _identity(marker: str, pid: int, caller: Caller) -> ClaimIdentity:
    if not caller.pid:
        return ClaimIdentity(FORMAT, marker, "unknown", None)
    if caller.sandboxed and str(pid) == caller.env.get("CLAUDE_PID"):
        # That is a pid of the world outside, of which we know nothing more.
        return ClaimIdentity(FORMAT, marker, None, None)
    return ClaimIdentity(FORMAT, marker, pid_space(), birth(pid))


def _fingerprints(root: str, stamps: dict[str, Stamp]) -> dict[str, tuple[Stamp, str | None]]:
    found, total = {}, 0
    for path, stamp in sorted(stamps.items(), key=lambda item: item[1]):
        total += stamp[0]
        digest = content_digest(f"{root}/{path}", stamp) if total <= _MAX_DIGESTED_BYTES else None
        found[path] = stamp, digest
    return found


def delete_claim(files: ClaimFiles) -> bool:
    existed = os.path.lexists(files.marker)
    for path in astuple(files):
        delete_own_file(path)
    return existed


def _sweep(git_dir: str, scan: ProcessScan, caller: Caller) -> None:
    """Our own files that a script's release left, and our claims that are long dead."""
    markers = {marker.file: marker for marker in read_claims(git_dir, scan)}
    for match in filter(None, map(OUR_NAME.fullmatch, names_in(git_dir))):
        files = files_of(git_dir, match[1])
        with contextlib.suppress(OSError):
            if (marker := markers.get(files.marker)) is None:
                delete_own_file(f"{git_dir}/{match[0]}")
            elif not (marker.is_live or caller.sandboxed) and (
                time.time() - os.lstat(files.marker).st_mtime > UNVERIFIABLE_LIFETIME_S
            ):
                delete_claim(files)
