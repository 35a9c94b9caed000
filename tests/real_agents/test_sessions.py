"""Who the real agents' sessions are, where they are, and which changes are their own."""

import shlex

import pytest

from tests.real_agents.rig.runs import wait_until
from tests.real_agents.rig.steps import Edit, Hold, Shell, Subagent, Write
from tests.support.sandbox import write

WIPE = Shell("git reset --hard")


def denials(results):
    return ["worktreed denied this" in each for each in results]


def test_interactive_codex_is_one_agent_while_it_runs_and_none_afterwards(box, lab):
    lab.install("codex")
    lab.trust_folder(tree := box.worktree(lab.repo))
    write(tree / "f", "a person's edit\n")
    steps = [Shell("git add -A && git commit -qm all"), Shell("worktreectl verdict")]
    codex = lab.start("codex", steps, terminal=True, cwd=tree).wait_for_turn()
    assert box.git(tree, "log", "-1", "--format=%s") == "all"
    assert "OTHER_PROC_COUNT=0" in codex.results[1]
    assert "OTHER_MARKER_COUNT=0" in codex.results[1]
    (agent,) = lab.agents_in(tree)
    assert (agent["name"], agent["pid"], bool(agent["session"])) == ("codex", codex.pid, True)
    codex.finish()
    assert lab.agents_in(tree) == []
    assert (ran := lab.ctl("remove", tree)).status == 0, ran


def test_two_codex_windows_are_coworkers(lab):
    lab.install("codex")
    elsewhere = {"terminal": True, "cwd": lab.home, "options": ["-C", lab.repo]}
    first = lab.start("codex", [Edit(lab.repo / "f", "one", "two")], **elsewhere).wait_for_turn()
    second = lab.start("codex", [WIPE, Shell("worktreectl verdict")], **elsewhere).wait_for_turn()
    assert denials(second.results) == [True, False]
    assert "OTHER_PROC_COUNT=1" in second.results[1]
    assert (lab.repo / "f").read_text() == "two\n"
    assert [agent["pid"] for agent in lab.agents_in()] == [first.pid, second.pid]
    first.finish()
    second.prompt([WIPE]).finish()
    assert (lab.repo / "f").read_text() == "one\n"


@pytest.mark.parametrize(("parent", "child"), [("claude", "codex"), ("codex", "claude")])
def test_an_agent_may_not_wipe_the_work_of_the_agent_that_launched_it(lab, parent, child):
    lab.install(parent, child)
    script = lab.script(child, [WIPE])
    # Codex keeps variables with KEY in their names from its commands.
    launch = shlex.join(["env", "ANTHROPIC_API_KEY=dummy", *lab.command_line(child, script)])
    lab.run(parent, [Edit("f", "one", "two"), Shell(f"{launch} </dev/null")])
    assert denials(script.results) == [True]
    assert (lab.repo / "f").read_text() == "two\n"


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_subagent_may_discard_its_own_edits_but_not_its_parents(lab, name):
    lab.install(name)
    subagent = Subagent([Write("scratch", "x\n"), Shell("git clean -f"), WIPE])
    lab.run(name, [Edit("f", "one", "two"), subagent])
    assert denials(subagent.results) == [False, False, True]
    assert (lab.repo / "f").read_text() == "two\n"
    assert not (lab.repo / "scratch").exists()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_session_may_discard_its_own_files_beside_a_coworker(box, lab, name):
    lab.install(name)
    box.commit(lab.repo, "shared", "one\n")
    box.stand_in(lab.repo, "aider")
    edits = [Edit("f", "one", "two"), Write("new", "x\n"), Shell("echo x > note; false")]

    def after_the_coworkers_edit(_script):
        write(lab.repo / "shared", "one\ntheirs\n")
        return Edit("shared", "one", "two")

    own = [WIPE, Shell("git clean -f")]
    ran = lab.run(name, [*edits, *own, after_the_coworkers_edit, WIPE])
    assert denials(ran.results) == [False] * 6 + [True]
    assert box.git(lab.repo, "status", "--porcelain") == " M shared"
    assert (lab.repo / "shared").read_text() == "two\ntheirs\n"


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_session_is_where_it_has_worked_and_not_where_it_has_only_read(box, lab, name):
    lab.install(name)
    mine, read = (lab.repo / ".claude/worktrees" / each for each in ("mine", "read"))
    assert lab.ctl("create", "read", "--base", "HEAD").status == 0
    steps = [
        Shell("worktreectl create mine --base HEAD"),
        Shell("perl -e 'system q(echo 1 > f)'", mine),
        Shell("git log --oneline", read),
        moved := Hold(),
        Write(read / "new", "x\n"),
        edited_in_both := Hold(),
    ]
    agent = lab.start(name, steps).wait_at(moved)
    assert [lab.names_in(tree) for tree in (lab.repo, mine, read)] == [[], [name], []]
    moved.release()
    agent.wait_at(edited_in_both)
    assert [lab.names_in(tree) for tree in (lab.repo, mine, read)] == [[], [name], [name]]
    edited_in_both.release()
    agent.finish()
    wait_until(lambda: not lab.names_in(mine))
