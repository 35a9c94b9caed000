"""The tour's commands, typed as they are written into one bash on a terminal."""

import re
from pathlib import Path

from tests.support.sandbox import script
from tests.support.sessions import Session
from tests.support.terminal import Terminal

TOUR = (Path(__file__).parents[1] / "docs/tour.md").read_text()
ENDED = "ended with"


class Reader:
    """Follows the tour one block of commands at a time."""

    def __init__(self, box):
        self.blocks = re.findall(r"```sh\n(.*?)```", TOUR, re.S)
        self._box = box
        box.env |= {"PS1": f"\n{ENDED} $?.\n", "GIT_PAGER": "cat", "NO_COLOR": "1"}
        self._shell = Terminal(box, box.root, "bash", "--norc", "--noediting")
        self._shell.expect(f"{ENDED} 0.")
        self.type("stty columns 200")

    def type(self, line):
        start = len(self._shell.shown)
        self._shell.type(f"{line}\n")
        if line == "worktreectl trust":
            self._shell.expect("[y/N]")
            self._shell.type("y\n")
        self._shell.expect(ENDED)
        self._shell.expect(".")
        assert f"{ENDED} 0." in self._shell.shown[start:], self._shell.shown[start:]
        return self._shell.shown[start:]

    def type_next_block(self):
        said = "".join(map(self.type, self.blocks.pop(0).splitlines()))
        print(said)
        return said


def test_the_day_goes_as_the_tour_says(box):
    script(box.root / "bin/claude", "cat .env")
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    box.serve()
    reader, shop = Reader(box), box.root / "shop"
    reader.type_next_block()
    reader.type_next_block()
    assert "make test" in reader.type_next_block()
    started = reader.type_next_block()
    assert (started.count("API_KEY=example"), "Waiting" in started) == (2, False)
    reader.type(f"cd {shop}")

    sale, tax = (Session(box, shop / ".claude/worktrees" / name) for name in ("sale", "tax"))
    for session, price in ((sale, "8"), (tax, "12")):
        session.prompt()
        notice = session.edit(session.cwd / "shop.py", "10", price)
        assert ("conflict" in notice) == (session is tax)
    tax.finish_turn()
    sale.ask_permission()
    shown = reader.type_next_block()
    for row in re.search(r"```text\n(.*?)```", TOUR, re.S)[1].splitlines():
        # A wide terminal has further columns between these.
        assert re.search(".*".join(map(re.escape, re.split("  +", row))), shown), (row, shown)

    sale.end_call()
    sale.run("git commit -am 'Lower the price'")
    sale.finish_turn()
    assert "+PRICE = 8" in reader.type_next_block()
    assert "+PRICE = 12" in reader.type_next_block()
    assert box.git(tax.cwd, "status", "--short") == ""

    tax.prompt()
    tax.run("echo 'TAX = 0.2' > tax.py && git add tax.py && git commit -m 'Add a tax'")
    for session in (sale, tax):
        session.finish_turn()
        session.send("SessionEnd")
        session.host.kill()
    assert reader.type_next_block().count("check passed") == 2
    assert box.git(shop, "log", "-2", "--format=%s") == "Add a tax\nLower the price"
    assert not tax.cwd.exists()

    reader.type_next_block()
    assert box.git(shop, "log", "-1", "--format=%s") == "Lower the price"
    assert (tax.cwd / "tax.py").exists()
    reader.type_next_block()
    assert box.git(shop, "branch", "--format=%(refname:short)").split() == ["main", "tax"]
    assert (tax.cwd.exists(), reader.blocks) == (False, [])
