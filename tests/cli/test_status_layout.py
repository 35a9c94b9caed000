"""The cells of the status table, and how they fit a terminal. Each row is a real one, altered."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from worktreed.agents.presence import Agent
from worktreed.agents.session_state import SessionState
from worktreed.cli import display
from worktreed.cli.command import Invocation
from worktreed.cli.status_layout import fit
from worktreed.cli.status_table import build_table
from worktreed.status.attention import Attention, Landing
from worktreed.status.base_comparison import BaseComparison
from worktreed.status.ports import Port
from worktreed.status.row import ListedWorktree

NOW = 2_000_000_000


@pytest.fixture
def row(box, repo):
    found = box.ctl(repo, "status", "--json", "--no-daemon").json["worktrees"][0]
    real = msgspec.convert(found, ListedWorktree)

    def altered(id, **fields):
        usual = {"path": f"/trees/{id}", "branch": id, "current": False, "base": base()}
        return msgspec.structs.replace(real, id=id, **usual | fields)

    return altered


def base(ahead=0, behind=0, added=0, deleted=0, ref="main"):
    return BaseComparison(ref, ahead, behind, 1, added, deleted, [])


def agent(name, state, minutes=1, **fields):
    return Agent(name, 1, "/", "id", SessionState(state), NOW - 60 * minutes, **fields)


def drawn(rows, columns=80):
    invocation = Invocation([], None, {"NO_COLOR": "1"}, terminal=True, columns=columns)
    return display.draw_grid(invocation, fit(build_table(rows, NOW), columns))


@pytest.fixture
def day(row):
    return [
        row("shop", branch="main", current=True, base=None),
        row(
            "search",
            agents=[agent("claude", "working", 9, task="Add fuzzy search to the catalogue")],
            base=base(3, 2, 310, 45),
            dirty_count=5,
            attention=[Attention.CONFLICT],
            conflicts_with=["login"],
            ports=[Port(None, 3010, True)],
        ),
        row(
            "color",
            agents=[agent("claude", "done")],
            base=base(2, 0, 118, 7),
            attention=[Attention.DONE],
            landing=Landing.READY,
        ),
        row(
            "login",
            branch="fix/login",
            agents=[
                agent("claude", "working", 2),
                agent("codex", "waiting", 4, detail="permission: Bash", task="Fix the redirect"),
            ],
            base=base(1, 2, 40, 3),
            dirty_count=2,
            attention=[Attention.WAITING, Attention.BASE_CONFLICT],
        ),
        row("docs", agents=[agent("gemini", "working", task="Proofread the manual")]),
    ]


def test_at_80_columns_the_urgent_rows_come_first_and_the_notes_give_way(day):
    assert (
        drawn(day)
        == """\
ID           AGENT                VS MAIN  CHANGES      NOTE
login        codex waiting 4m +1  +1 -2    +40 -3 *2    permission: Bash; confl…
search       claude working 9m    +3 -2    +310 -45 *5  will conflict with logi…
color        claude done 1m       +2       +118 -7      ready to land
docs         gemini working 1m    =        -            "Proofread the manual"
shop (here)  -                    -        -
"""
    )


def test_at_200_columns_nothing_is_left_out(day):
    heading, login, search, *_ = drawn(day, 200).splitlines()
    assert heading.split() == ["ID", "BRANCH", "AGENT", "VS", "MAIN", "CHANGES", "NOTE", "TASK"]
    assert " ".join(login.split()) == (
        "login fix/login codex waiting 4m, claude working 2m +1 -2 +40 -3 *2 "
        "permission: Bash; conflicts with main Fix the redirect"
    )
    assert "will conflict with login; :3010" in search
    assert search.endswith("Add fuzzy search to the catalogue")


@pytest.mark.parametrize(
    ("length", "counts"), [(14, "+1 -2 +40 -3 *2 "), (19, "+1 -2 *2 "), (26, "+1 -2 *2 "), (37, "")]
)
def test_many_long_ids_take_the_room_of_the_counts(day, row, length, counts):
    lines = drawn([*day, row("x" * length), row("y" * length)]).splitlines()
    assert len(lines) == 8
    assert " ".join(lines[1].split()).startswith(f"login codex waiting 4m +1 {counts}permission")


def test_uncommitted_work_still_shows_when_its_column_has_given_way(day, row):
    ids = [f"agent-a{number:016x}" for number in range(3)]
    rows = [row(ids[0], dirty_count=3), row(ids[1], dirty_count=1, base=None), row(ids[2])]
    heading, *_, dirty, without_target, clean = drawn([*day, *rows]).splitlines()
    assert "CHANGES" not in heading
    counts = [line.split()[2:] for line in (dirty, without_target, clean)]
    assert counts == [["=", "*3"], ["*1"], ["="]]


def test_a_very_long_id_gets_its_own_line_and_costs_the_other_rows_nothing(day, row):
    *others, id, rest = drawn([*day, row("x" * 70, dirty_count=3)]).splitlines()
    assert (others, id, rest.split()) == (drawn(day).splitlines(), "x" * 70, ["-", "=", "*3"])
    assert rest.index("*3") == others[0].index("CHANGES")


def test_a_target_that_differs_from_the_heading_is_named(row):
    rows = [row("child", base=base(1, ref="parent")), row("a"), row("parent", base=base(2))]
    heading, child, _, parent = drawn(rows).splitlines()
    assert ("VS MAIN" in heading, "+1 vs parent" in child, "vs" in parent) == (True, True, False)


def test_merged_and_stale_worktrees_do_not_push_the_work_in_progress_down(row):
    rows = [row("a"), row("b", attention=[Attention.STALE]), row("c", attention=[Attention.MERGED])]
    rows += [row("d", agents=[agent("codex", "working")]), row("e", landing=Landing.READY)]
    assert [line[0] for line in drawn(rows).splitlines()[1:]] == list("edabc")


@pytest.mark.parametrize("code", list(Attention))
def test_every_reason_for_attention_shows_in_the_row(row, code):
    states = [agent("codex", code)] if code in list(SessionState) else []
    plain, marked = row("a"), row("a", attention=[code], agents=states)
    assert drawn([plain]).split() != drawn([marked]).split()


NAMES = st.text("ab-語🙂é", min_size=1, max_size=50)
TEXTS = st.text("a 語\x1b\n\u202e[]", max_size=80)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(NAMES, NAMES, TEXTS, st.integers(0, 3), st.integers(0, 10**7)),
        min_size=1,
        max_size=5,
        unique_by=lambda values: values[0],
    ),
    st.integers(50, 220),
)
def test_no_id_is_cut_and_no_other_line_is_too_wide(row, values, columns):
    rows = [
        row(
            id,
            branch=target,
            base=base(count, count, count, count, target),
            agents=[agent("claude", "waiting", detail=text, task=text)] * agents,
            attention=[Attention.WAITING],
        )
        for id, target, text, agents, count in values
    ]
    text = drawn(rows, columns)
    ids = [each.id for each in rows]
    lines = text.split("\n")[1:-1]
    assert [line.split()[0] for line in lines if line[0] != " "] == ids
    assert all(cell_len(line) <= columns or line in ids for line in text.split("\n"))
    assert not set(text) & set("\x1b\u202e")
