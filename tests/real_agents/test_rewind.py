"""`rewind` repairs what a real agent did with a shell command."""

import json

import pytest

from tests.real_agents.rig.agents import AGENTS
from tests.real_agents.rig.steps import Shell
from tests.rewind.turns import files_in
from tests.support.sandbox import write

WRECK = Shell("sed -i s/good/bad/ edited && rm tracked notes && echo junk > new")
REPAIRS = {"restored": ["edited", "notes", "tracked"], "deleted": ["new"], "leftAlone": []}
NOTICE = "back as they were at the start of turn 2"


@pytest.fixture
def before(box, lab):
    """The files of a checkout in which a person has uncommitted work."""
    box.commit(lab.repo, "tracked")
    box.commit(lab.repo, "edited", "good\n")
    write(lab.repo / "edited", "good\r\nand a person's line, with no end")
    write(lab.repo / "notes", "a person's notes\n")
    return files_in(lab.repo)


def rewind(lab, *options):
    ran = lab.ctl("rewind", "--json", *options)
    assert ran.status == 0, ran
    assert ran.json["warnings"] == []
    return ran.json


def repairs(lab, *options):
    result = rewind(lab, *options)
    return {key: result[key] for key in REPAIRS}


def turns(lab):
    return [(each["agent"], each["prompt"]) for each in rewind(lab, "--list")["turns"]]


def wait_until_done(lab, run):
    """The hook that ends a turn runs only after the model's last answer."""
    run.wait_for_turn().wait_until(lambda: [each["state"] for each in lab.agents_in()] == ["done"])


@pytest.mark.parametrize("name", AGENTS)
def test_a_wrecked_tree_is_repaired(lab, before, name):
    lab.install(name)
    run = lab.run(name, [WRECK])
    assert turns(lab) == [(name, run.script.prompt)]
    assert repairs(lab) == REPAIRS
    assert files_in(lab.repo) == before


def test_an_open_codex_is_rewound_by_one_turn_and_is_told(lab, before):
    """Its window and its shared daemon are two processes, but they do not share the checkout."""
    lab.install("codex")
    run = lab.start("codex", [Shell("echo first > kept")], terminal=True)
    first = run.script.prompt
    wait_until_done(lab, run)
    after_first = files_in(lab.repo)
    assert after_first.keys() - before.keys() == {"kept"}

    wait_until_done(lab, run.prompt([WRECK]))
    assert turns(lab) == [("codex", run.script.prompt), ("codex", first)]
    assert repairs(lab) == REPAIRS
    assert files_in(lab.repo) == after_first

    run.prompt([]).finish()
    assert NOTICE in json.dumps(run.script.requests[0])


def test_the_placeholders_of_claudes_sandbox_are_neither_rewound_nor_reported(lab, before):
    """They exist while a command runs, so the agent itself asks what a rewind would do."""
    lab.install("claude")
    lab.turn_on_sandbox("claude")
    ask = Shell("ls -A > names.db; worktreectl rewind --dry-run --json > plan.db 2>&1")
    run = lab.run("claude", [WRECK, ask])
    # The answers are in files that git ignores.
    names, plan = lab.repo / "names.db", lab.repo / "plan.db"
    assert ".bashrc" in names.read_text().split(), run.results
    said = plan.read_text()
    names.unlink()
    plan.unlink()
    planned = json.loads(said)
    assert (planned["restored"], planned["deleted"]) == (REPAIRS["restored"], REPAIRS["deleted"])
    assert {each["path"] for each in planned["leftAlone"]} <= {"names.db", "plan.db"}
    assert planned["warnings"] == []
    assert repairs(lab) == REPAIRS
    assert files_in(lab.repo) == before
