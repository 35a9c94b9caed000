"""The Neovim plugin, in a real headless Neovim that talks to a real daemon."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import write
from tests.support.sessions import Session
from tests.support.users import needs_program

pytestmark = needs_program("nvim")

PLUGIN = Path(__file__).parents[2] / "client/nvim"
REPORTER = """
local function say(kind, text)
  io.stdout:write(vim.json.encode({ kind, text }), "\\n")
  io.stdout:flush()
end
vim.notify = function(text) say("notice", text) end
vim.ui.select = function(choices, options, chosen)
  say("choices", vim.tbl_map(options.format_item, choices))
  chosen(choices[#choices])
  say("file", vim.api.nvim_buf_get_name(0))
end
vim.api.nvim_create_autocmd("User", { pattern = "WorktreedChanged", callback = function()
  local line = "%{%v:lua.require'worktreed'.statusline()%}"
  say("line", vim.api.nvim_eval_statusline(line, { maxwidth = 200 }).str)
end })
vim.loop.new_signal():start("sigusr2", vim.schedule_wrap(function() vim.cmd("Worktrees") end))
say("started", "")
"""


class Editor:
    def __init__(self, box, cwd, *args):
        reporter = write(box.root / "reporter.lua", REPORTER)
        self.process = box.popen(
            "timeout", "--foreground", str(DEADLINE_S), "sh", "-c", 'echo $$; exec "$@"', "sh",
            "nvim", "--headless", "-i", "NONE", "-n", "--cmd", f"set rtp+={PLUGIN}", "-u", reporter,
            *args, cwd=cwd,
        )  # fmt: skip
        self.pid = int(self.process.stdout.readline())
        box.defer(self.close)

    def until(self, kind, text=None):
        said = []
        for line in self.process.stdout:
            said.append(found := json.loads(line))
            if found[0] == kind and text in (None, found[1]):
                return found[1]
        raise AssertionError((kind, text, said, self.process.stderr.read()))

    def close(self):
        self.process.terminate()
        return self.process.stderr.read()


def test_the_statusline_follows_the_checkout_and_a_coworker_brings_a_warning(box, repo, client):
    box.git(repo, "switch", "-qc", "100%f%{x}|👍\udcff")
    editor, name = Editor(box, repo), "100%f%{x}|👍<ff>"
    editor.until("line", name)
    write(repo / "f", "edited outside\n")
    editor.until("line", f"{name} *1")
    agent = box.stand_in(repo)
    assert editor.until("notice") == f"worktreed: claude (pid {agent.pid}) is working in repo"
    editor.until("line", f"{name} *1 [claude]")


def test_the_picker_switches_worktree_and_file(box, repo, client):
    tree = box.worktree(repo, "w %\x1b|x", "other")
    editor = Editor(box, repo, "f")
    editor.until("line", "main")
    os.kill(editor.pid, signal.SIGUSR2)
    assert editor.until("choices") == ["repo  main", "w %^[|x  other"]
    assert editor.until("file") == str(tree / "f")
    editor.until("line", "other")


def test_it_is_quiet_with_no_daemon_and_finds_one_that_comes_or_comes_back(box, repo):
    editor = Editor(box, repo)
    editor.until("started")
    for _ in range(2):
        daemon = box.start_daemon()
        editor.until("line", "main")
        daemon.terminate()
        editor.until("line", "")
        daemon.wait()
    assert b"worktreed" not in editor.close()


def test_it_notices_a_folder_becoming_a_repository(box, client):
    (folder := box.root / "later").mkdir()
    editor = Editor(box, folder)
    editor.until("started")
    client.call("daemon.settle")
    box.repo("later")
    editor.until("line", "main")


@pytest.mark.parametrize("name", ["x" * 120, "é\udcff/../" + "long/./" * 30 + "socket"])
def test_it_finds_a_daemon_whose_socket_path_is_too_long(box, repo, name):
    box.env["WORKTREED_SOCKET"] = f"{box.root}/{name}"
    box.start_daemon()
    Editor(box, repo).until("line", "main")


def test_states_are_shown_and_the_picker_starts_with_whoever_waits(box, repo, client):
    tree = box.worktree(repo, "w", "50%f")
    here, there = Session(box, repo), Session(box, tree, format="codex")
    editor = Editor(box, repo)
    editor.until("line", "main [claude idle]")
    here.prompt("Make it 100%{x} \u202eright")
    there.prompt("Other work")
    there.ask_permission()
    editor.until("line", "main [claude working] | 1 waiting")
    os.kill(editor.pid, signal.SIGUSR2)
    waiting, working = editor.until("choices")
    assert waiting == "w  50%f [codex waiting]  permission: Bash"
    assert working.startswith("repo  main [claude working]  Make it 100%{x} ")
    assert "\u202e" not in working
