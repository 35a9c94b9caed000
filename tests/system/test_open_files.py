"""Who keeps a worktree in use, where psutil gives no file's mode and there is no /proc."""

from tests.support.sandbox import script, write
from tests.support.users import needs_program
from worktreed.system.lsof import parse_listing

pytestmark = needs_program("lsof")


def hold(box, path, mode):
    with write(path).open(mode) as file:
        return box.popen("sleep", "600", pass_fds=[file.fileno()])


def test_writers_make_remove_refuse_and_a_reader_does_not(box, repo, like_macos):
    box.start_daemon()
    tree = box.worktree(repo)
    reader = hold(box, tree / "read.db", "r")
    writers = [hold(box, tree / f"é\n{mode}.db", mode) for mode in ("w", "a", "r+")]
    ran = box.ctl(repo, "remove", "w")
    assert ran.code == "IN_USE"
    named = [each for each in (reader, *writers) if f"(pid {each.pid})" in ran.stderr]
    assert named == writers
    for writer in writers:
        writer.kill()
        writer.wait()
    assert box.ctl(repo, "remove", "w").status == 0


def test_a_reader_counts_as_a_writer_if_lsof_does_not_answer(box, repo, like_macos):
    broken = script(box.root / "bin/lsof", "exit 1")
    box.env["PATH"] = f"{broken.parent}:{box.env['PATH']}"
    reader = hold(box, box.worktree(repo) / "read.db", "r")
    ran = box.ctl(repo, "remove", "w", "--no-daemon")
    assert (ran.code, f"(pid {reader.pid})" in ran.stderr) == ("IN_USE", True)


def test_the_callers_pipeline_is_left_out_and_its_other_jobs_are_not(box, repo, like_macos):
    box.start_daemon()
    shell = box.stand_in(tree := box.worktree(repo), "shell")
    remove = "worktreectl remove . 2>&1 | grep -E 'removed|IN_USE' | cat"
    job = box.popen("cat", cwd=tree)
    said = shell.tell(remove)
    assert (said.count("(pid "), f"cat (pid {job.pid})" in said) == (1, True)
    job.kill()
    job.wait()
    assert shell.tell(remove) == "Worktree 'w' removed"


def test_the_ends_of_a_pipe_are_matched_in_the_form_that_lsof_has_on_macos():
    """The fields follow `process_pipe_common` in lsof's source. They were not recorded on a Mac."""
    writer = "p1 fcwd tDIR n/ f0 tPIPE d0xc n f1 tPIPE d0xa n->0xb f3 ar tREG n/a f4 au tREG n/b"
    reader = "p2 f0 tPIPE d0xb n->0xa,_cnt=12 f1 tPIPE d0xd n->0xe"
    listed = parse_listing(f"{writer} {reader} ".replace(" ", "\n").replace("_", " "))
    assert listed[1][1].pipe == listed[2][0].pipe != listed[2][1].pipe
    assert [fd for fd, each in listed[1].items() if each.pipe] == [1]
    assert [fd for fd, each in listed[1].items() if each.is_read_only] == [3]
