"""Knows the lines that setup adds to an `.envrc`, which are called our lines.

None of our lines can fail, because the file may run under `set -e`, and in a checkout that was
never set up.
"""

from collections.abc import Collection

from worktreed.lifecycle.port_leases import PORT_FILE
from worktreed.lifecycle.project_programs import VENV
from worktreed.provision.config import ProjectType
from worktreed.provision.dotenv import DOTENV_LINE

# The port offset's value is kept in the worktree's git directory, so that the line which loads it
# is the same in every checkout.
PORTS_LINE = f'dotenv_if_exists "$(git rev-parse --git-path {PORT_FILE})"'
# envrc_ports.py ends a file with this line if the user's lines would replace a leased port.
CLOSING_LINE = f"{PORTS_LINE}  # the worktree's own ports win"
# Setup suggests this for a tracked file. Without the comment, the line and a user's own line for
# `.env` below it would look like the work of an earlier release.
SUGGESTED_PORTS_LINE = f"{PORTS_LINE}  # the worktree's ports"
# These lines go before the user's own, which can then use or override the variables that these set.
_LEADING_LINES = (PORTS_LINE, DOTENV_LINE)
_VENV_LINE = f"if [ -f {VENV}/bin/activate ]; then source {VENV}/bin/activate; fi"
# These lines go after the user's own, so that the project's programs come first on PATH.
_TRAILING_LINE_BY_TYPE = {
    ProjectType.PYTHON: _VENV_LINE,
    ProjectType.NODE: "PATH_add node_modules/.bin",
}
# direnv loads only the nearest `.envrc`. Without this line, a new file would hide the project's own
# `.envrc` in a folder above.
INHERIT_LINE = "source_up_if_exists"

# An earlier release wrote these two lines. The first exports every key of `.env`, and the second
# fails in a checkout that has no virtual environment.
OLD_DOTENV_LINE = "dotenv_if_exists .env"
_OLD_VENV_LINE = f"source {VENV}/bin/activate"
_REPLACEMENTS = {OLD_DOTENV_LINE: DOTENV_LINE, _OLD_VENV_LINE: _VENV_LINE}


def outdated_lines(content: str, source_content: str = "") -> dict[str, str]:
    """Return each line that an earlier release added, with the line that replaces it.

    A user may have written the same words. They count as ours only in a file that has our line for
    the ports, and only if the source checkout's file does not have them without that line.
    """
    lines, source_lines = content.split("\n"), source_content.split("\n")
    if PORTS_LINE not in lines or DOTENV_LINE in lines:
        return {}
    users_lines = () if PORTS_LINE in source_lines else source_lines
    found = {
        old: new for old, new in _REPLACEMENTS.items() if old in lines and old not in users_lines
    }
    if f"{PORTS_LINE}\n{OLD_DOTENV_LINE}\n" not in content:
        found.pop(OLD_DOTENV_LINE, None)
    return found


def with_our_lines(
    content: str, project_types: Collection[ProjectType], source_content: str = ""
) -> str:
    """Return `content` with our outdated lines replaced, and those added that it lacks.

    A first line that is a shebang, or that loads the `.envrc` above, stays first.
    """
    outdated = outdated_lines(content, source_content)
    content = "\n".join(outdated.get(line, line) for line in content.split("\n"))
    present = {line.strip() for line in content.split("\n")}
    if PORTS_LINE in present and DOTENV_LINE not in present:
        # `.env` is loaded after the ports, which it must not replace.
        content = content.replace(PORTS_LINE, f"{PORTS_LINE}\n{DOTENV_LINE}", 1)
        present.add(DOTENV_LINE)
    leading = "".join(f"{line}\n" for line in _LEADING_LINES if line not in present)
    trailing = "".join(f"{line}\n" for line in missing_trailing_lines(content, project_types))
    if content and not content.endswith("\n") and (leading or trailing):
        content += "\n"
    insert_at = (
        content.index("\n") + 1 if leading and content.startswith(("#!", INHERIT_LINE)) else 0
    )
    return content[:insert_at] + leading + content[insert_at:] + trailing


def missing_trailing_lines(content: str, project_types: Collection[ProjectType]) -> list[str]:
    present = {_REPLACEMENTS.get(line, line) for line in map(str.strip, content.split("\n"))}
    return [
        line
        for project_type, line in _TRAILING_LINE_BY_TYPE.items()
        if project_type in project_types and line not in present
    ]


def inherits(content: str) -> bool:
    return INHERIT_LINE in content.split("\n")


def has_only_our_lines(content: str) -> bool:
    ours = {"", INHERIT_LINE, *_LEADING_LINES, *_TRAILING_LINE_BY_TYPE.values(), *_REPLACEMENTS}
    return (ours | {CLOSING_LINE}).issuperset(content.split("\n"))
