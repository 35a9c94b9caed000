"""The portable implementations give the answers that those for Linux give."""

import os
import sys

import psutil
import pytest

from tests.support.sandbox import write
from worktreed.system import linux_processes, open_files, portable_processes, processes, reflinks


def test_both_sources_of_facts_about_processes_agree(box, repo):
    shell = box.stand_in(repo)
    (repo / "sub").mkdir()
    child = shell.spawn(cwd="sub")
    zombie = box.popen("true")
    os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
    for fact in ("parent_and_start_id", "directory_of", "executable_of"):
        portable, linux = getattr(portable_processes, fact), getattr(linux_processes, fact)
        assert portable(child) == linux(child), fact
        assert portable(child)
        assert not any(map(portable, (zombie.pid, 0, -1, 1 << 40))), fact
    for source in (portable_processes, linux_processes):
        assert source.child_pids(shell.pid) == [child]
        assert source.working_directories(frozenset())[str(repo)] == [shell.pid]
        assert str(repo) not in source.working_directories({str(shell.pid)})
        assert source.program_stamp(shell.pid) == source.program_stamp(shell.pid)
        assert source.program_stamp(shell.pid) != source.program_stamp(child)


@pytest.mark.parametrize("error", [RuntimeError(), SystemError(), OSError(0, "Undefined error")])
def test_a_call_that_fails_without_a_reason_hides_no_process(box, repo, monkeypatch, error):
    """psutil's bug tracker has each of these errors from macOS."""

    def fail(_process):
        raise error

    shell = box.stand_in(repo)
    for method in ("cmdline", "open_files", "cwd"):
        monkeypatch.setattr(psutil.Process, method, fail)
    process = processes.ProcessTable().get(shell.pid)
    assert (process.exe, process.argv) == (os.path.realpath("/bin/sh"), ())
    assert shell.pid in portable_processes.working_directories(frozenset())[None]
    assert open_files.pids_using(str(repo)) == set()


def test_clonefile_makes_the_copy_and_never_replaces_a_file(box, like_macos):
    source = write(box.root / "source", "secret\n")
    script = (
        "import sys; from worktreed.system.reflinks import create_reflink_or_empty\n"
        "with open('source') as old: print(create_reflink_or_empty(old.fileno(), 'copy'))"
    )
    assert box.run(sys.executable, "-c", script).stdout == "True\n"
    write(source, "changed\n")
    assert "FileExistsError" in box.run(sys.executable, "-c", script, check=False).stderr
    assert (box.root / "copy").read_text() == "secret\n"


@pytest.mark.parametrize("clonefile", [None, lambda *_arguments: -1])
def test_without_a_clone_the_new_file_is_empty_and_private(box, monkeypatch, clonefile):
    monkeypatch.setattr(reflinks, "IS_PORTABLE", True)
    monkeypatch.setattr(reflinks, "c_function", lambda _name: clonefile)
    with write(box.root / "source").open() as old:
        assert not reflinks.create_reflink_or_empty(old.fileno(), str(box.root / "copy"))
    info = (box.root / "copy").stat()
    assert (info.st_size, info.st_mode & 0o777) == (0, 0o600)


def test_the_machine_and_its_boot_are_read_through_the_calls_of_macos(box, like_macos):
    script = "from worktreed.system.machine import *; print(machine_id(), boot_id())"
    with open("/proc/sys/kernel/random/boot_id") as boot:
        assert box.run(sys.executable, "-c", script).stdout == f"{'ab' * 16} {boot.read()}"
