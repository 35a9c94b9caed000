"""What the other tests here take for granted: the agents are cut off, and leave nothing running."""

from tests.real_agents.rig.steps import Hold, Shell
from tests.support.processes import wait_for_exit


def test_an_agent_has_only_loopback_and_none_of_our_environment(lab, monkeypatch):
    monkeypatch.setenv("SET_FOR_THE_SUITE", "1")
    lab.run("claude", [Shell("env > variables; cat /proc/net/dev > devices")])
    variables = (lab.repo / "variables").read_text().splitlines()
    assert f"HOME={lab.home}" in variables
    assert "SET_FOR_THE_SUITE=1" not in variables
    devices = (lab.repo / "devices").read_text().splitlines()[2:]
    assert [line.split(":")[0].strip() for line in devices] == ["lo"]


def test_closing_the_network_ends_agents_and_daemons(lab, real_starts):
    lab.install("codex")
    hold = Hold()
    window = lab.start("codex", [Shell("true")], terminal=True)
    window.prompt([hold]).wait_at(hold)
    lab.box.wait_for_start()
    started = {process.pid for process in lab.network.processes()}
    daemon = lab.box.log("daemon.started")[0]["pid"]
    assert {window.pid, daemon} < started
    lab.network.close()
    for pid in started:
        wait_for_exit(pid)
