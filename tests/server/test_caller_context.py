"""A client of the socket gets what the command line gets: its own environment, and its own ids."""

import stat

import pytest

from tests.support.client import RpcError
from tests.support.sandbox import script, write
from tests.support.waiting import wait_for_log


def test_git_reads_the_settings_that_the_callers_environment_names(box, repo, client):
    write(repo / "notes.tmp")
    ignored = write(box.root / "ignored", "*.tmp\n")
    settings = write(box.root / "settings", f"[core]\nexcludesFile = {ignored}\n")
    theirs = {"GIT_CONFIG_GLOBAL": str(settings)}
    assert box.git(repo, "status", "--porcelain", env=theirs) == ""
    env = box.environment() | theirs
    assert client.call("precheck", path=repo, callerEnv=env)["dirtyCount"] == 0
    assert client.call("list", path=repo, callerEnv=env)["worktrees"][0]["dirtyCount"] == 0
    assert client.call("precheck", path=repo)["dirtyCount"] == 1
    assert box.connect().call("subscribe", path=repo)["worktrees"][0]["dirtyCount"] == 1
    assert client.call("subscribe", path=repo, callerEnv=env)["worktrees"][0]["dirtyCount"] == 0
    write(repo / "new")
    assert client.receive()["params"]["worktrees"][0]["dirtyCount"] == 1


def test_a_change_runs_its_hooks_with_the_callers_environment_and_umask(box, repo, client):
    script(repo / ".git/hooks/post-checkout", f'echo "$WHO" > {box.root}/who')
    env = box.environment() | {"WHO": "editor", "LS_COLORS": "x" * 5000}
    made = client.call("create", path=repo, branch="t", callerEnv=env, umask=0o077)
    assert (box.root / "who").read_text() == "editor\n"
    assert stat.S_IMODE((repo / made["path"] / "f").stat().st_mode) == 0o600
    client.call("create", path=repo, branch="u")
    assert (box.root / "who").read_text() == "\n"


def test_a_variable_that_leaked_into_the_callers_environment_is_found(box, repo, client):
    env = box.environment() | {"GIT_DIR": str(box.repo("other") / ".git")}
    assert client.call("verdict", path=repo, callerEnv=env)["verdict"] == "bare_flip_suspected"
    assert client.call("verdict", path=repo)["verdict"] == "clear"


@pytest.mark.parametrize(
    "params",
    [
        {"callerEnv": {"A=B": "c"}},
        {"callerEnv": {"": "c"}},
        {"callerEnv": {"A": "\0"}},
        {"callerEnv": {"A": "\ud800"}},
        {"callerEnv": {"PATH": "/" * 40_000}},
        {"callerEnv": {f"V{n}": "" for n in range(4097)}},
        {"umask": 0o1000},
    ],
)
def test_an_environment_that_no_program_could_have_is_refused(repo, client, params):
    for method, more in (("precheck", {}), ("hook", {"agent": "claude"})):
        with pytest.raises(RpcError) as refused:
            client.call(method, path=repo, **params, **more)
        assert refused.value.code == "INVALID_PARAMS"


def test_progress_and_the_log_name_the_request_that_caused_them(box, repo, client):
    box.git(repo, "config", "worktreed.postSetup", "true")
    ids = {client.begin("create", path=repo, branch=name, setup=True) for name in ("a", "b")}
    waiting, progressed = set(ids), set()
    while waiting:
        message = client.receive()
        if message.get("method") == "progress":
            assert message["params"]["id"] in waiting
            progressed.add(message["params"]["id"])
        else:
            waiting.remove(message["id"])
    assert progressed == ids
    lines = box.log("worktree.set_up")
    assert {(line["request_id"], line["method"]) for line in lines} == {(i, "create") for i in ids}


def test_a_deferred_line_keeps_its_request_and_background_work_has_none(box, repo, client):
    first, second = (client.begin("precheck", path=repo) for _ in range(2))
    client.receive(), client.receive()
    client.call("daemon.settle")
    assert {line["request_id"] for line in box.log("phase.end")} == {first, second}
    write(repo / ".git/index", "damaged")
    assert "request_id" not in wait_for_log(box, "refresh.failed")


def test_only_the_start_of_a_long_id_is_logged(box, repo, client):
    params = {"path": repo}
    client.send({"jsonrpc": "2.0", "id": "x" * 100_000, "method": "precheck", "params": params})
    assert len(client.receive()["id"]) == 100_000
    assert wait_for_log(box, "phase.end")["request_id"] == "x" * 100
