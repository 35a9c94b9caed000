"""Draws the README's `status` table and its picture of the dashboard, from a real run.

A scratch repository gets real edits and recorded hook events, and the installed commands run in
tmux against a real daemon. The files are rewritten in the project, or in the folder that is given.
"""

import io
import re
import shlex
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.sandbox import Sandbox, write
from tests.support.sessions import Session
from tests.support.tmux import Tmux

PROJECT = Path(__file__).parents[1]
COLUMNS, LINES = 96, 16
STATUS_BLOCK = re.compile(r"(```console\n\$ worktreectl status\n).*?(```)", re.DOTALL)
# rich's template loads its font from another host. The viewer's own monospace font serves instead.
WEB_FONT = re.compile(r"\s*@font-face \{.*?\}", re.DOTALL)
# Nothing overflows a line, and rich refers to a clip path for the last one that it never defines.
LINE_CLIPPING = re.compile(r' clip-path="url\(#dashboard-line-\d+\)"')
PALETTE = [
    (40, 44, 52), (240, 113, 120), (152, 195, 121), (229, 192, 123),
    (97, 175, 239), (198, 120, 221), (86, 182, 194), (220, 223, 228),
]  # fmt: skip
# The server takes any free port if the usual one is taken.
DEV_SERVER = """
import signal, socket
try:
    server = socket.create_server(("127.0.0.1", 3010))
except OSError:
    server = socket.create_server(("127.0.0.1", 0))
print(flush=True)
signal.pause()
"""


def code(name: str, count: int) -> str:
    return "".join(f"def {name}_{number}():\n    return {number}\n" for number in range(count))


def act_out_a_day(box: Sandbox) -> Path:
    """Make a repository with an agent in each of its worktrees, and return its path."""
    repo = box.repo("home/shop")
    for name in ("login", "catalog", "theme"):
        box.commit(repo, f"{name}.py", code(name, 4), message=f"Add the {name} module")
    client = box.serve()

    def start(branch: str, agent: str, task: str) -> tuple[Path, Session]:
        tree = Path(client.call("create", path=repo, branch=branch)["path"])
        session = Session(box, tree, format=agent)
        session.prompt(task)
        return tree, session

    login, codex = start("fix/login", "codex", "Lock an account after five failed logins")
    box.commit(login, "login.py", code("lockout", 12), message="Count failed logins")
    write(login / "test_login.py", code("test_lockout", 8))
    codex.ask_permission()

    search, claude = start("feat/search", "claude", "Add full-text search to the catalog")
    box.commit(search, "search.py", code("search", 90), message="Index the catalog")
    box.commit(search, "test_search.py", code("test_search", 40), message="Test the index")
    claude.write(search / "catalog.py", code("find", 20))
    box.popen(sys.executable, "-c", DEV_SERVER, cwd=search).stdout.readline()

    paging, _ = start("feat/paging", "gemini", "Show 20 products a page")
    write(paging / "catalog.py", code("page", 9))

    box.commit(repo, "login.py", code("sign_in", 4), message="Rename the login functions")

    dark, claude = start("feat/dark-mode", "claude", "Add a dark theme")
    box.commit(dark, "theme.py", code("dark", 50), message="Add the dark palette")
    box.commit(dark, "toggle.py", code("toggle", 9), message="Add a switch for the theme")
    claude.finish_turn()
    return repo


def status_table(tmux: Tmux, repo: Path) -> str:
    command = shlex.join(["sh", "-c", "worktreectl status; echo END; read _"])
    pane = tmux.new_pane("new-session", "-x", str(COLUMNS), "-y", "24", "-c", repo, command)
    return tmux.expect(pane, "END").partition("END")[0]


def dashboard_picture(tmux: Tmux, repo: Path) -> str:
    size = "-x", str(COLUMNS), "-y", str(LINES)
    pane = tmux.new_pane("new-session", *size, "-c", repo, "worktreectl watch")
    tmux.expect(pane, "Count failed logins")
    screen = Text.from_ansi(tmux("capture-pane", "-e", "-N", "-p", "-t", pane))
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(screen, soft_wrap=True)
    theme = TerminalTheme(PALETTE[0], PALETTE[-1], PALETTE)
    svg = console.export_svg(title="worktreectl watch", theme=theme, unique_id="dashboard")
    svg = LINE_CLIPPING.sub("", WEB_FONT.sub("", svg))
    return re.sub(r"\s*<!--.*?-->", "", svg).replace("arial;", "arial, sans-serif;")


def main(folder: Path) -> None:
    box = Sandbox()
    box.forks = False
    try:
        repo, tmux = act_out_a_day(box), Tmux(box, "set -g status off\n")
        table, picture = status_table(tmux, repo), dashboard_picture(tmux, repo)
    finally:
        box.close()
    readme = (PROJECT / "README.md").read_text()
    readme, count = STATUS_BLOCK.subn(lambda block: block[1] + table + block[2], readme)
    if count != 1:
        sys.exit("README.md must have one console block that starts with `$ worktreectl status`")
    write(folder / "README.md", readme)
    write(folder / "docs/dashboard.svg", picture)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else PROJECT)
