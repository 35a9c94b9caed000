"""Lists the dashboard's keys. The handling of a key, the help and the last line all read this."""

from typing import NamedTuple

from worktreed.cli.watch_table import Line


class Key(NamedTuple):
    # These are textual's names of the keys that run the action.
    names: tuple[str, ...]
    action: str
    label: str
    description: str
    # The last line of the screen shows the keys that have a short description.
    short_description: str = ""


KEYS = (
    Key(("down", "j"), "move(1)", "↓ j", "select the next worktree"),
    Key(("up", "k"), "move(-1)", "↑ k", "select the previous worktree"),
    Key(("home", "g"), "move_to(0)", "Home g", "select the first worktree"),
    Key(("end", "G"), "move_to(-1)", "End G", "select the last worktree"),
    Key(("pagedown", "space"), "page(1)", "PgDn Space", "go a page down in the diff or the table"),
    Key(("pageup", "b"), "page(-1)", "PgUp b", "go a page up"),
    Key(("slash",), "filter", "/", "filter by id, branch, agent, state, task or note", "filter"),
    Key(("d",), "toggle_diff", "d", "show or hide all that the worktree changes", "diff"),
    Key(("t",), "toggle_turn_diff", "t", "show or hide what the agent's latest turn changed"),
    Key(("enter",), "go_to_agent", "Enter", "go to the agent's tmux pane", "agent"),
    Key(("s",), "ask('sync')", "s", "rebase the worktree onto its target, after asking", "sync"),
    Key(
        ("l",), "ask('land')", "l", "check the work and land it on its target, after asking", "land"
    ),
    Key(("x",), "ask('remove')", "x", "move the worktree to the trash, after asking", "remove"),
    Key(("u",), "undo", "u", "take back the last change made here, or stop its landing", "undo"),
    Key(("r",), "ask_rewind", "r", "undo the agent's latest turn, after asking", "rewind"),
    Key(
        ("escape",),
        "go_back",
        "Esc",
        "dismiss a refused landing, clear the filter, or hide the diff",
    ),
    Key(("question_mark",), "help", "?", "show this help", "help"),
    Key(("q",), "quit", "q", "quit", "quit"),
)
ACTIONS = {name: key.action for key in KEYS for name in key.names}

HELP: list[Line] = [
    [("Keys", "bold")],
    *([(f"  {key.label:<12}", "bold"), (key.description, "")] for key in KEYS),
    [],
    [("Columns", "bold")],
    [("  VS MAIN     ", "bold"), ("commits ahead of (+) and behind (-) the target branch", "")],
    [("  CHANGES     ", "bold"), ("lines added (+) and deleted (-), uncommitted changes (*)", "")],
]


def hints(*pairs: tuple[str, str]) -> Line:
    """Return a line of keys, each followed by what it does."""
    cells = []
    for key, what in pairs:
        cells += [("  ", ""), (key, "bold"), (f" {what}", "dim")]
    return cells[1:]


def usual_hints(width: int, *, shows_diff: bool) -> Line:
    """Return as many of the usual keys as fit. The last two, for help and quitting, always stay."""
    pairs = [("↑↓", "move"), ("Space b", "page")] if shows_diff else [("↑↓", "move")]
    pairs += [(key.label, key.short_description) for key in KEYS if key.short_description]
    while len(pairs) > 2 and sum(len(text) for text, _ in hints(*pairs)) > width:
        del pairs[-3]
    return hints(*pairs)
