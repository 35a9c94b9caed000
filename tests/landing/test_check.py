"""Which check a landing runs, and how that check ends."""

import os
import signal
from pathlib import Path

import pytest

from tests.landing.checked import MODES, Checked, log_of
from tests.support.doctor import findings
from tests.support.person import approve, at_terminal
from tests.support.processes import DEADLINE_S, is_running, wait_for_exit
from tests.support.sandbox import write


@pytest.fixture
def checked(box, repo):
    return Checked(box, repo)


def test_only_the_approved_text_of_the_main_checkout_runs(box, repo, checked):
    def config(word):
        return f"commands:\n  check: echo {word} > {checked.seen}\n"

    write(repo / ".worktree.yml", config("approved"))
    before, refused = checked.main, checked.try_to_land()
    assert (refused.code, checked.main, checked.seen.read_text()) == ("NOT_TRUSTED", before, "")
    assert "worktreectl trust" in refused.stderr
    assert "echo" not in refused.stderr
    (finding,) = findings(box.ctl(repo, "doctor", "--json"), "commands")
    assert finding["detail"].endswith("so every landing is refused")

    terminal = at_terminal(box, checked.tree, "land", "--keep").answer("y\n")
    assert terminal.finish() == 0, terminal.shown
    assert checked.seen.read_text() == "approved\n"

    box.commit(repo, ".worktree.yml", config("approved"))
    box.git(checked.tree, "merge", "-q", "main")
    box.commit(checked.tree, ".worktree.yml", config("from the branch"))
    assert checked.land() == "approved"
    changed = checked.try_to_land()
    assert changed.code == "NOT_TRUSTED"
    assert "has changed since it was approved" in changed.stderr
    assert checked.land("echo own") == "own"


@pytest.mark.parametrize("flags", MODES.values(), ids=MODES)
def test_status_shows_a_failed_check_until_the_commit_changes_or_passes(box, repo, flags):
    checked = Checked(box, repo, Path(box.ctl(repo, "create", "task").stdout.strip()))

    def attention():
        rows = box.ctl(repo, "status", "--json").json["worktrees"]
        return next(row["attention"] for row in rows if row["id"] == "task")

    checked.set_check("false")
    assert checked.try_to_land(*flags).code == "CHECK_FAILED"
    shown = box.ctl(repo, "status").stdout
    assert ("check failed" in shown, "ready to land" in shown) == (True, False)
    assert attention() == ["check_failed"]
    box.commit(checked.tree, "fix")
    assert attention() == []

    assert checked.try_to_land(*flags).code == "CHECK_FAILED"
    # The check passes now, and the landing is then refused for another cause.
    checked.set_check(f"echo mine > {repo}/fix")
    assert box.ctl(checked.tree, "land", *flags).code == "TARGET_DIRTY"
    assert "check_failed" not in attention()


def test_the_hint_says_whether_the_target_passed_the_same_check_by_itself(box, repo, checked):
    def hint():
        refused = checked.try_to_land()
        assert refused.code == "CHECK_FAILED"
        return refused.stderr.splitlines()[-1].replace(checked.main[:7], "TIP")

    known = f"hint: main (TIP) passed this check without {checked.tree.name}, so bring"
    unknown = "hint: main (TIP) is not known to pass this check by itself"
    checked.land("test ! -e broken")
    later = checked.try_to_land("--json").json["undo"]
    box.ctl(repo, "undo", later)
    box.commit(checked.tree, "broken")
    assert hint().startswith(known)

    script = box.git(repo, "config", "worktreed.check")
    checked.set_check("false")
    assert hint().startswith(unknown)
    checked.set_check(script)
    assert hint().startswith(known)
    box.commit(repo, "straight to main")
    assert hint().startswith(unknown)


def test_an_edit_to_the_config_during_setup_does_not_change_the_check(box, repo, checked):
    file = repo / ".worktree.yml"
    write(file, f"commands:\n  setup: sed -i s/first/second/ {file}\n")
    assert checked.land("true") == ""
    assert "skipped commands.setup" in checked.warnings[0]
    assert "first" in file.read_text()

    box.git(repo, "config", "--unset", "worktreed.check")
    write(file, f"{file.read_text()}  check: echo first > {checked.seen}\n")
    approve(box, repo)
    assert checked.land() == "first"
    assert "echo second" in file.read_text()


@pytest.mark.needs_posix_disk
def test_a_slip_in_the_config_never_turns_the_check_off_in_silence(box, repo, checked):
    file, before = repo / ".worktree.yml", checked.main
    for text in ("commands: [", "commands:\n  chek: x\n", "comands:\n  check: x\n"):
        write(file, text)
        assert checked.try_to_land().code == "CONFIG_INVALID", text
    file.unlink()
    file.symlink_to("nowhere")
    assert checked.try_to_land().code == "CONFIG_INVALID"
    file.unlink()
    assert checked.main == before

    def warnings():
        ran = checked.try_to_land("--json")
        assert not ran.json["landed"][0]["checked"]
        return "\n".join(ran.json["warnings"])

    for text in ("commands:\n  check:\n", "check: make test\n"):
        write(file, text)
        assert "is empty, or is not under `commands`" in warnings()
    assert findings(box.ctl(repo, "doctor", "--json"), "check")[0]["status"] == "warn"
    file.rename(repo / ".worktree.yaml")
    assert ".worktree.yaml is not read" in warnings()
    (repo / ".worktree.yaml").unlink()
    box.git(repo, "config", "worktreed.chek", "make test")
    box.commit(checked.tree, ".worktree.yml", "commands:\n  check: make test\n")
    said = warnings()
    assert "did you mean worktreed.check?" in said
    assert "no check ran" in said.replace("so no check ran", "")


def test_a_bare_repository_does_not_lose_its_check_with_a_checkout(box, repo):
    box.commit(repo, ".worktree.yml", "commands:\n  check: test -f work\n")
    box.git(box.root, "clone", "-q", "--bare", repo, bare := box.root / "bare.git")
    checked = Checked(box, bare)
    refused = checked.try_to_land("--no-fetch")
    assert refused.code == "NOT_TRUSTED"
    assert "checkout of main, and there is none" in refused.stderr
    assert checked.land("git rev-parse HEAD") == checked.main

    box.git(bare, "config", "--unset", "worktreed.check")
    box.git(bare, "worktree", "add", "-q", box.root / "main", "main")
    approve(box, box.root / "main")
    checked.land()


def test_a_failure_quotes_a_log_that_outlasts_later_landings(box, checked):
    checked.set_check("seq 100; printf 'bad \\377\\033[2J\\n' >&2\nfalse\necho not reached")
    before, failed = checked.main, checked.try_to_land()
    assert (failed.code, checked.main) == ("CHECK_FAILED", before)
    assert "| 100\n" in failed.stderr
    assert "| 1\n" not in failed.stderr
    assert "\033" not in failed.stderr
    assert "[2J" not in failed.stderr
    log = log_of(failed)
    content = log.read_bytes()
    assert content.startswith(b"1\n2\n")
    assert content.endswith(b"bad \xff\033[2J\n")

    for number in range(2, 21):
        write(log.parent / f"{number}-other.log")
    assert log_of(checked.try_to_land()) != log
    assert log.read_bytes() == content
    checked.land("true")
    assert not log.exists()
    assert len(list(log.parent.iterdir())) == 20


def test_a_failure_quotes_only_the_start_of_a_very_long_line(box, checked):
    checked.set_check("printf '%03000d\\nthe cause\\n' 0; false")
    failed = checked.try_to_land()
    assert f"| {'0' * 500} [...]\n  | the cause\n" in failed.stderr
    assert "0" * 3000 in log_of(failed).read_text()


def test_a_check_that_passes_leaves_no_process_behind(box, repo, checked):
    server, plain, apart = (box.gate(name) for name in ("server", "plain", "apart"))
    end = box.gate()
    box.git(repo, "config", "worktreed.postSetup", f"sh -c '{server.shell}' &")
    stubborn = f"sh -c 'trap \"\" TERM; {plain.shell}'"
    checked.set_check(f"{stubborn} & timeout 600 sh -c '{apart.shell}' & {end.shell}")
    landing = checked.start_landing()
    children = server.wait(), plain.wait(), apart.wait()
    end.wait()
    assert all(map(is_running, children))
    # The check does not hold the repository's lock.
    assert box.ctl(repo, "create", "meanwhile").status == 0
    end.open()
    assert landing.wait(DEADLINE_S) == 0
    assert not any(map(is_running, children))
    assert "Checking w with worktreed.check" in landing.stderr.read().decode()


def test_the_deadline_ends_the_check_and_the_queue_moves_on(box, repo, checked):
    checked.set_check(f"sleep 600 & echo $! > {checked.seen}; wait")
    box.git(repo, "config", "worktreed.checkMinutes", "0")
    assert "must be a number of minutes" in checked.try_to_land().stderr
    box.git(repo, "config", "worktreed.checkMinutes", "0.01")
    before, late = checked.main, checked.try_to_land()
    assert (late.code, checked.main) == ("CHECK_FAILED", before)
    assert "did not finish in 0.01 min" in late.stderr
    # On a slow machine, the deadline may come before the check has started its child.
    assert not any(is_running(int(pid)) for pid in checked.seen.read_text().split())
    box.git(repo, "config", "--unset", "worktreed.checkMinutes")
    checked.land("true")


@pytest.mark.parametrize("flags", MODES.values(), ids=MODES)
def test_an_interrupt_ends_the_check_and_keeps_the_scratch_worktree(box, checked, flags):
    child = box.gate()
    checked.set_check(f"touch built.db; sh -c '{child.shell}' & wait")
    before, landing = checked.main, checked.start_landing(*flags)
    pid = child.wait()
    landing.send_signal(signal.SIGINT)
    assert landing.wait(DEADLINE_S) == 130
    wait_for_exit(pid)
    assert checked.main == before
    assert checked.land("ls *.db") == "built.db"


def test_a_check_that_survives_worktreed_cannot_spoil_the_next(box, checked):
    child, survivor, next_check = (box.gate(name) for name in ("child", "survivor", "next"))
    spoil = 'echo spoilt > f; echo spoilt > "$WORKTREE_PATH/f"'
    checked.set_check(f"setsid sh -c '{survivor.shell}; {spoil}' & sh -c '{child.shell}' & wait")
    landing = checked.start_landing("--no-daemon")
    child_pid, survivor_pid = child.wait(), survivor.wait()
    os.kill(landing.pid, signal.SIGKILL)
    wait_for_exit(child_pid)

    checked.set_check(f"{next_check.shell}; cat f > {checked.seen}")
    landing = checked.start_landing("--no-daemon")
    next_check.wait()
    assert is_running(survivor_pid)
    survivor.open()
    wait_for_exit(survivor_pid)
    next_check.open()
    assert landing.wait(DEADLINE_S) == 0
    assert checked.seen.read_text() == "one\n"
    assert checked.scratch.is_dir()
