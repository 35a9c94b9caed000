"""A subscription's cheap check notices its own repository's agents and servers, and no others."""

import contextlib
import os
import socket

import pytest

from tests.support.sessions import Session
from worktreed.agents import claim_liveness
from worktreed.agents.catalog import KNOWN_AGENTS
from worktreed.agents.process_scan import ProcessScan
from worktreed.git.runner import Git
from worktreed.status.whereabouts import Whereabouts
from worktreed.tracking.repo import DirectSource


async def whereabouts_of(box, path):
    repo = await DirectSource().open(await Git.checked(box.environment()), str(path))
    worktrees = await repo.worktrees()
    return Whereabouts(ProcessScan(KNOWN_AGENTS, [each.path for each in worktrees]), worktrees)


@pytest.mark.anyio
async def test_an_agent_counts_only_in_its_own_repository(box, repo):
    tree, other = box.worktree(repo, "task"), box.repo("other")
    here, elsewhere = await whereabouts_of(box, repo), await whereabouts_of(box, other)
    session = Session(box, tree)
    assert (here.is_outdated(), elsewhere.is_outdated()) == (True, False)

    here = await whereabouts_of(box, repo)
    assert not here.is_outdated()
    session.prompt()
    assert (here.is_outdated(), elsewhere.is_outdated()) == (True, False)


@pytest.mark.anyio
async def test_a_listening_port_counts_only_in_its_own_repository(box, repo):
    other = box.repo("other")
    here, elsewhere = await whereabouts_of(box, repo), await whereabouts_of(box, other)
    with contextlib.chdir(repo), socket.create_server(("127.0.0.1", 0)):
        assert (here.is_outdated(), elsewhere.is_outdated()) == (True, False)


def test_a_quiet_folder_is_listed_once_and_a_new_claim_in_it_is_still_found(tmp_path, monkeypatch):
    monkeypatch.setattr(claim_liveness, "has_reliable_timestamps", lambda *_: True)
    os.utime(tmp_path, (1, 1))
    listed = []
    monkeypatch.setattr(claim_liveness, "names_in", lambda at: listed.append(at) or os.listdir(at))
    assert [claim_liveness.claiming_pids(str(tmp_path)) for _ in range(3)] == [(), (), ()]
    assert len(listed) == 1
    (tmp_path / ".claude-session-42").touch()
    assert claim_liveness.claiming_pids(str(tmp_path)) == ("42",)
