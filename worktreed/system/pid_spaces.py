"""Decides whether a stored pid was recorded here, so that it can be looked up here.

A pid means something only on one machine and in one pid namespace, which together are a pid space.
A repository on a shared disk can hold pids from several. Everything here does blocking I/O.
"""

from worktreed.system.machine import boot_id, hardware_id, host_name, host_names, pid_namespace
from worktreed.system.processes import process_start_id


def pid_space() -> str:
    """Return the name of our pid space. Store `machine_id` with it, as a host's name can change."""
    return f"{host_name()}/{pid_namespace()}"


def is_our_pid_space(space: str, machine: str | None, pid: int, start_id: str | None) -> bool:
    """Return whether a process that was stored with these facts is, or was, in our pid space.

    They are its `pid_space`, its `machine_id`, which earlier releases did not store, and its
    `process_start_id`. In doubt the answer is False, and the caller treats the process as alive.
    """
    host, _, namespace = space.rpartition("/")
    if namespace != pid_namespace():
        return False
    # On Linux, a start id begins with the id of its boot.
    if boot_id() and boot_id() in (machine, (start_id or "").partition("/")[0]):
        return True
    if machine and hardware_id():
        return machine == hardware_id()
    return host in host_names() or (start_id is not None and start_id == process_start_id(pid))


def is_our_host_name(name: str) -> bool:
    """Compare names without their domains, since a script may write either form."""
    return name.partition(".")[0] in {ours.partition(".")[0] for ours in host_names()}
