"""Agents edit, rewind, commit, sync and land all day, while the daemon is killed now and then."""

import contextlib
import itertools
import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.soak.load import AGENTS, FILES, SECONDS, commit_files, holdings, work
from tests.support import oracle
from tests.support.hooks import event, send
from tests.support.hunt import HUNT
from tests.support.processes import wait_for_exit
from tests.support.sandbox import write
from tests.support.sessions import Session

pytestmark = pytest.mark.soak
# Each file in seats/ holds a number, and no two may hold the same. So two branches can pass alone,
# and fail together.
CHECK = 'test -z "$(cat seats/* | sort | uniq -d)"'
SECONDS_BETWEEN_KILLS = 5, 25


class Killer:
    """Kills the sandbox's daemon. The next command starts another."""

    def __init__(self, box):
        self._box, self._random = box, random.Random(HUNT)
        # This is odd while a kill is under way, so that `spared` counts that time too.
        self.steps = 0

    def spared(self, steps_before):
        return self.steps == steps_before and not steps_before % 2

    @contextlib.contextmanager
    def at_work(self):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            killing = pool.submit(self._kill_until, stop)
            try:
                yield
            finally:
                stop.set()
            killing.result()

    def _kill_until(self, stop):
        while not stop.wait(self._random.uniform(*SECONDS_BETWEEN_KILLS)):
            with contextlib.suppress(ConnectionError):
                pid = self._box.connect().call("daemon.status")["pid"]
                self.steps += 1
                os.kill(pid, signal.SIGKILL)
                wait_for_exit(pid)
                self.steps += 1


class DaySession(Session):
    """Its hooks may warn, but only of an event that the daemon's death has cut off."""

    def __init__(self, box, cwd, killer):
        self._killer, self.was_cut_off = killer, False
        super().__init__(box, cwd)

    def send(self, name, cwd=None, **fields):
        before = self._killer.steps
        ran = send(self.box, self.host, event(name, self.cwd, **self.fields, **fields))
        assert ran.status == 0, ran
        if ran.stderr or "worktreed warns" in ran.stdout:
            assert self.was_cut_off or not self._killer.spared(before), ran
            self.was_cut_off = True
        return ran.stdout


class Agent:
    """One agent, and the person who starts its tasks and lands them."""

    def __init__(self, box, repo, number, killer):
        self.box, self.repo, self.number, self.killer = box, repo, number, killer
        self.person = box.stand_in(box.root, "sh")
        self.random = random.Random(HUNT * 100 + number)
        self.jobs = itertools.count()
        self.done = Counter()
        # Each revision and path, and the content that it must have at the end.
        self.kept = {}

    def ctl(self, *args, refusals=(), after_a_kill=()):
        """Run a command as a person would, who repeats one that the daemon's death has cut off."""
        while True:
            before = self.killer.steps
            ran = self.person.ctl("-C", self.repo, *args)
            if ran.status == 0 or ran.code in refusals:
                return ran
            assert not self.killer.spared(before), (args, ran)
            self.done["repeated commands"] += 1
            refusals = (*refusals, *after_a_kill)

    def do_a_job(self):
        name = f"agent{self.number}-{next(self.jobs)}"
        self.ctl("create", name, after_a_kill=["BRANCH_CONFLICT"])
        tree = Path(self.ctl("path", name).stdout.strip())
        session, written = DaySession(self.box, tree, self.killer), {}
        for turn in range(self.random.randint(1, 3)):
            path, content = f"work/{name}.{turn}", f"{self.random.random()}\n"
            self.do_a_turn(session, {path: content})
            written[path] = content
            if self.random.random() < 0.4:
                self.wreck_and_rewind(session)
            if self.random.random() < 0.4:
                self.ctl("sync", name, refusals=["IN_USE"] * session.was_cut_off)
                self.done["syncs"] += 1
            assert {path: (tree / path).read_text() for path in written} == written
        # Agents that are at the same job often choose the same seat.
        seat = f"{name.partition('-')[2]}.{self.random.randrange(AGENTS)}\n"
        self.do_a_turn(session, {f"seats/{name}": seat})
        session.send("SessionEnd")
        session.host.kill()
        assert self.row_of(tree)["agents"] == []
        self.land(name, tree, {**written, f"seats/{name}": seat})

    def do_a_turn(self, session, files):
        session.prompt()
        for path, content in files.items():
            session.write(session.cwd / path, content)
        self.compare(session, "working")
        session.run("git add -A && git commit -qm work")
        session.finish_turn()
        self.compare(session, "done")

    def wreck_and_rewind(self, session):
        write(session.cwd / "notes", f"{self.random.random()}\n")
        before = oracle.contents(session.cwd)
        session.prompt()
        edited, deleted = self.random.sample(FILES, 2)
        session.run(f"echo wrecked > {edited}; rm -r notes {Path(deleted).parent}; touch junk")
        session.finish_turn()
        if not session.was_cut_off:
            self.ctl("rewind", session.cwd.name)
            assert oracle.contents(session.cwd) == before
            self.done["rewinds"] += 1
        self.compare(session, "done")
        self.box.git(session.cwd, "reset", "-q", "--hard")
        self.box.git(session.cwd, "clean", "-fdq")

    def row_of(self, tree):
        rows = self.ctl("list", "--json").json["worktrees"]
        return next(row for row in rows if row["path"] == str(tree))

    def compare(self, session, state):
        row, tree = self.row_of(session.cwd), session.cwd
        assert row["dirtyCount"] == oracle.precheck(self.box, tree)["dirtyCount"]
        assert row["head"] == self.box.git(tree, "rev-parse", "HEAD")
        assert session.was_cut_off or [each["state"] for each in row["agents"]] == [state]
        self.done["answers"] += 1

    def land(self, name, tree, written):
        landed_already = ["NOTHING_TO_LAND", "NOT_FOUND"]
        ran = self.ctl("land", name, refusals=["CHECK_FAILED"], after_a_kill=landed_already)
        is_refused = ran.code == "CHECK_FAILED"
        self.done["refused landings" if is_refused else "landings"] += 1
        for path, content in written.items():
            self.kept[f"{name if is_refused else 'main'}:{path}"] = content
        if tree.exists():
            self.ctl("remove", name, after_a_kill=["NOT_FOUND"])


def test_main_stays_green_no_work_is_lost_and_nothing_leaks(box, repo):
    write(repo / "seats/first", "first\n")
    commit_files(box, repo)
    box.git(repo, "config", "worktreed.check", CHECK)
    start = box.git(repo, "rev-parse", "main")
    own_edit = write(repo / "f", "the person's own edit\n")
    box.start_daemon()
    killer = Killer(box)
    agents = [Agent(box, repo, number, killer) for number in range(AGENTS)]
    with killer.at_work():
        work(agents, SECONDS * 2 / 3)
    # A kill would hide a leak, so one daemon serves the rest. It is measured after one job each, so
    # that what is loaded once and kept does not count.
    work(agents, 0)
    before = holdings(client := box.connect(), repo)
    work(agents, SECONDS / 3)
    after = holdings(client, repo)
    done = dict(sum((agent.done for agent in agents), Counter(kills=killer.steps // 2)))
    print(f"\n{done}\nbefore {before}\nafter  {after}")

    for agent in agents:
        for where, content in agent.kept.items():
            assert box.run("git", "show", where, cwd=repo).stdout == content, where
    for commit in box.git(repo, "rev-list", f"{start}..main").split():
        seats = box.git(repo, "grep", "-h", "", commit, "--", "seats").split()
        assert len(seats) == len(set(seats)), commit
    assert box.git(repo, "status", "--short") == " M f"
    assert own_edit.read_text() == "the person's own edit\n"
    box.git(repo, "fsck", "--no-dangling")
    assert [row["agents"] for row in client.listed(repo).values()] == [[]]
    assert after.pop("megabytes") < before.pop("megabytes") * 1.15
    assert after == before
