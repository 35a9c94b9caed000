"""Chooses a worktree's own number for each port that its repository declares.

All repositories share the port table (store/port_table.py), and one lock keeps their leases apart,
with or without the daemon. The functions that are not async do blocking I/O.
"""

import contextlib
import errno
import os
import socket
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from worktreed.base.errors import Failure, operational_failure
from worktreed.base.locks import locked
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.git.worktrees import added_at_ns
from worktreed.store.port_table import (
    FORMAT,
    Declaration,
    Lease,
    PortTable,
    read_port_table,
    table_path,
    write_port_table,
)
from worktreed.store.registry import Registry
from worktreed.worktrees.port_config import declared_ports

# This range lies above the usual ports of dev servers, even with a port offset added, and below the
# ports that Linux and macOS give to outgoing connections.
LEASED_RANGE = range(20000, 30000)
# Programs that may not be running now default to these: Syncthing, Vite's reload socket, Minecraft,
# RabbitMQ, CockroachDB, Redis Sentinel, MongoDB and RethinkDB.
_WELL_KNOWN = {22000, 24678, 25565, 25672, 26257, 26379, 27017, 27018, 27019, 28015, 29015}
# On macOS, a listener on the loopback address does not stop a bind to all addresses, or vice versa.
_ADDRESSES = (
    (socket.AF_INET, ""),
    (socket.AF_INET, "127.0.0.1"),
    (socket.AF_INET6, "::"),
    (socket.AF_INET6, "::1"),
)
_LOCK_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class LeaseRequest:
    """One checkout's need of ports."""

    common_dir: str
    declaration: Declaration
    # This is None for the checkout that keeps the declared numbers.
    git_dir: str | None
    # The worktree's port file has these. It stays with the worktree through a move or the trash.
    earlier: Mapping[str, int]
    # This is true if the worktree has been in the trash, where its ports were not kept for it.
    has_been_away: bool = False


async def lease_ports(request: LeaseRequest) -> dict[str, int]:
    """Return the checkout's ports by name, and record them. Raises Failure or OSError."""
    if (held := await read_in_thread(_valid_lease, request)) is not None:
        return held
    await finish_in_thread(os.makedirs, os.path.dirname(table_path()), 0o700, True)
    async with locked(table_path() + ".lock", _LOCK_TIMEOUT_S):
        return await finish_in_thread(_lease, request)


def unrecorded_ports(request: LeaseRequest) -> dict[str, int]:
    """Return the best ports that can be had while the table cannot be read or written."""
    if request.git_dir is None:
        return request.declaration.ports
    table = PortTable(FORMAT, {}, {})
    with contextlib.suppress(Failure, OSError):
        table = read_port_table()
    declared = _declared_in(table) | set(request.declaration.ports.values())
    return _choose(request, table, declared, table.ports_of(request.git_dir) or request.earlier)


def _valid_lease(request: LeaseRequest) -> dict[str, int] | None:
    """Return the checkout's ports if nothing has to change, which needs no lock."""
    table, declared = read_port_table(), request.declaration.ports
    if table.declarations.get(request.common_dir) != (request.declaration if declared else None):
        return None
    if request.git_dir is None:
        return declared
    held = table.ports_of(request.git_dir)
    is_valid = (
        held.keys() == declared.keys()
        and not (held and request.has_been_away)
        and _declared_in(table).isdisjoint(held.values())
    )
    return {name: held[name] for name in declared} if is_valid else None


def _lease(request: LeaseRequest) -> dict[str, int]:
    stored = read_port_table()
    table = PortTable(
        FORMAT,
        {git_dir: lease for git_dir, lease in stored.leases.items() if stored.ports_of(git_dir)},
        _current_declarations(stored, request),
    )
    ports = request.declaration.ports
    if request.git_dir:
        held = table.leases.pop(request.git_dir, None)
        own = held.ports if held and not request.has_been_away else {}
        if ports := _choose(request, table, _declared_in(table), own):
            table.leases[request.git_dir] = Lease(added_at_ns(request.git_dir), ports)
    if table != stored:
        write_port_table(table)
    return ports


def _current_declarations(table: PortTable, request: LeaseRequest) -> dict[str, Declaration]:
    """Read what the main checkout of every known repository declares now."""
    roots = {}
    # `doctor` reports a damaged registry. The repositories that have leases are still known.
    with contextlib.suppress(Failure, OSError):
        roots = {entry.git_dir: entry.path for entry in Registry().entries()}
    roots |= {git_dir: each.root for git_dir, each in table.declarations.items()}
    found = {}
    for git_dir, root in roots.items():
        declared = declared_ports(root)
        if declared.problem is None:
            found[git_dir] = Declaration(root, dict(declared.numbers))
        elif git_dir in table.declarations:
            found[git_dir] = table.declarations[git_dir]
    found[request.common_dir] = request.declaration
    return {git_dir: each for git_dir, each in found.items() if each.ports}


def _declared_in(table: PortTable) -> set[int]:
    return {port for each in table.declarations.values() for port in each.ports.values()}


def _choose(
    request: LeaseRequest, table: PortTable, declared: set[int], held: Mapping[str, int]
) -> dict[str, int]:
    """Keep each port that the worktree can keep, and find a free one for every other name."""
    assert request.git_dir
    others = (lease for git_dir, lease in table.leases.items() if git_dir != request.git_dir)
    taken = declared | {port for lease in others for port in lease.ports.values()}
    chosen = {}
    for name in request.declaration.ports:
        port = held.get(name) or request.earlier.get(name)
        # A port that the worktree has held all along may be in use, by its own server.
        if port and port not in taken and (name in held or is_free(port)):
            chosen[name] = port
            taken.add(port)
    for name in request.declaration.ports:
        if name not in chosen:
            chosen[name] = _first_free(_search_order(request.git_dir), taken)
            taken.add(chosen[name])
    return {name: chosen[name] for name in request.declaration.ports}


def _search_order(git_dir: str) -> Iterable[int]:
    """Start at a place that depends on the worktree, so that other users' tables rarely overlap."""
    start = zlib.crc32(os.fsencode(git_dir)) % len(LEASED_RANGE)
    return (*LEASED_RANGE[start:], *LEASED_RANGE[:start])


def _first_free(candidates: Iterable[int], taken: set[int]) -> int:
    for port in candidates:
        if port not in taken and port not in _WELL_KNOWN and is_free(port):
            return port
    raise operational_failure(
        f"no port from {LEASED_RANGE[0]} to {LEASED_RANGE[-1]} is free",
        "remove worktrees that you no longer need",
    )


def is_free(port: int) -> bool:
    """Return whether a TCP server could have the port, over both IPv4 and IPv6."""
    for family, address in _ADDRESSES:
        try:
            with socket.socket(family) as probe:
                # Servers set this too, so a connection that is still closing is in nobody's way.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((address, port))
        except OSError as error:
            # Any other error means that the system or a sandbox has no such address to offer.
            if error.errno == errno.EADDRINUSE:
                return False
    return True
