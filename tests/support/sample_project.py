"""The project that tests/hooks/ordinary_commands.txt is labelled for, in each of its settings."""

from tests.support.sandbox import script, write

SETTINGS = ("alone", "worktree", "shared", "unstaged")

# The asking session's uncommitted files.
OWN_FILES = (
    *("src/auth.py", "web/login.js"),
    *("src/tokens.py", "tests/test_tokens.py", "debug_login.py", "scratch/try.py"),
)
# The other uncommitted files in the main checkout, and those in the sibling worktree.
STAGED_FILES = ("src/models.py", "migrations/002_invoices.sql")
MAIN_FILES = (
    *STAGED_FILES,
    *("src/billing.py", "docs/api.md"),
    *("src/invoice.py", "tests/test_invoice.py", "notes/plan.md", "TODO.txt"),
)
SIBLING_FILES = ("src/utils.py", "src/search.py")

_PYTHON = "import os\n\ndef old_name():\n    return os.getcwd()\n"
_COMMITTED = {
    ".gitignore": (
        "dist/\nbuild/\nnode_modules/\n.venv/\n__pycache__/\n.pytest_cache/\n.coverage\n*.log\n.env\n"
    ),
    ".env.example": "PORT=8000\n",
    "Dockerfile": "FROM python:3.11\n",
    "Makefile": (
        ".PHONY: build test clean reset\n"
        "build:\n\tcat web/*.js > dist/bundle.js\n"
        "test:\n\tpytest\n"
        "clean:\n\trm -rf build dist\n"
        "reset:\n\tgit checkout -- .\n\tgit clean -fd\n"
    ),
    "package.json": '{"version": "1.0.0", "scripts": {"pristine": "git clean -fdx"}}\n',
    "pyproject.toml": '[project]\nname = "app"\nversion = "1.0.0"\n',
    "migrations/001_users.sql": "CREATE TABLE users (id INTEGER);\n",
    **dict.fromkeys(("README.md", "CHANGELOG.md", "docs/guide.md", "docs/api.md"), "Some text.\n"),
    **{f"src/{name}.py": _PYTHON for name in "auth billing config legacy models utils".split()},
    **{f"tests/test_{name}.py": _PYTHON for name in ("auth", "billing", "utils")},
    **{f"web/{name}.js": "var old_name = 1;\n" for name in ("cart", "index", "login")},
}
_IGNORED = (
    *("dist/bundle.js", "build/lib/app.o", "node_modules/.cache/entry", ".venv/pyvenv.cfg"),
    *("src/__pycache__/auth.pyc", "tests/__pycache__/test_auth.pyc", ".pytest_cache/lastfailed"),
    *(".coverage", "server.log", ".env"),
)


def added_line(path):
    """The line that is the uncommitted work in a file."""
    return f"# Unfinished work in {path.name}\n"


def edited_content(path):
    return (path.read_text() if path.exists() else "") + added_line(path)


class Person:
    """Works in a checkout, and tells no hook of it."""

    def __init__(self, box, checkout):
        self.box, self.checkout = box, checkout

    def edit(self, name):
        write(self.checkout / name, edited_content(self.checkout / name))

    def git(self, *args):
        self.box.git(self.checkout, *args)


class SampleProject:
    """`start_session(box, checkout)` returns a `Person` that stands for one agent's session."""

    def __init__(self, box, setting, start_session):
        self._box, self.folder = box, box.root / "projects"
        self.main, self.sibling = self.folder / "app", self.folder / "app-search"
        self.here = self.folder / "app-login" if setting == "worktree" else self.main
        self._make_history()
        self._make_checkouts()

        start_other = Person if setting == "alone" else start_session
        coworker, neighbour = start_other(box, self.main), start_other(box, self.sibling)
        coworker.edit("src/config.py")
        coworker.git("stash", "push", "-m", "try a longer timeout")
        for name in MAIN_FILES:
            coworker.edit(name)
        if setting != "unstaged":
            coworker.git("add", *STAGED_FILES)
        for name in SIBLING_FILES:
            neighbour.edit(name)
        self.asker = start_session(box, self.here)
        for name in OWN_FILES:
            self.asker.edit(name)

    def _make_history(self):
        box, main, origin = self._box, self.main, self.folder / "origin.git"
        for name, content in _COMMITTED.items():
            write(main / name, content)
        script(main / "scripts/check.sh", "git diff --check")
        script(main / "scripts/reset-dev.sh", "git reset --hard\ngit clean -fd")
        box.git(main, "init", "-q")
        box.git(main, "add", ".")
        box.git(main, "commit", "-qm", "first")
        box.git(main, "tag", "v1.0")
        box.commit(main, "README.md")
        box.git(main, "branch", "old-spike")
        box.git(main, "switch", "-qc", "release")
        box.commit(main, "docs/guide.md")
        box.git(main, "switch", "-q", "main")
        box.commit(main, "README.md")
        box.commit(main, "CHANGELOG.md")
        box.git(main, "init", "-q", "--bare", origin)
        box.git(main, "remote", "add", "origin", origin)
        box.git(main, "push", "-qu", "origin", "main", "release")
        box.git(main, "reset", "-q", "--hard", "HEAD~1")

    def _make_checkouts(self):
        self._box.worktree(self.main, self.sibling, "search")
        self._box.worktree(self.main, self.folder / "app-docs", "docs-typo")
        if self.here != self.main:
            self._box.worktree(self.main, self.here, "login")
        for checkout in {self.main, self.here}:
            for name in _IGNORED:
                write(checkout / name)
        (self.folder / "tmp").mkdir()

    def with_real_paths(self, command):
        # /tmp/ goes first, since the other paths may start with it.
        command = command.replace("/tmp/", f"{self.folder}/tmp/")
        for name, path in (("HERE", self.here), ("MAIN", self.main), ("SIBLING", self.sibling)):
            command = command.replace(f"@{name}@", str(path))
        return command
