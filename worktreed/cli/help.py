"""Writes the overview in `worktreectl --help`: the commands by group, each with an example."""

import textwrap
from collections.abc import Iterable
from itertools import groupby

from worktreed.cli.command import Command

_FOOTER = """\
Which command gets it back?
  undo     restores a whole worktree that `remove` or `cleanup` removed
  rescue   restores uncommitted files that git reset, git clean or rm wiped
  recover  repairs a checkout that git suddenly calls bare; it restores no files

`worktreectl COMMAND --help` lists a command's options."""
_INDENT = 18


def overview(commands: Iterable[Command], columns: int) -> str:
    """Return the text, wrapped to `columns`. The commands must be sorted by group."""
    sections = []
    for group, members in groupby(commands, lambda command: command.group):
        rows = [f"{group.value}:"]
        for command in members:
            rows += textwrap.wrap(
                command.summary,
                columns,
                initial_indent=f"  {command.name}".ljust(_INDENT),
                subsequent_indent=" " * _INDENT,
            )
            rows.append(f"{'':{_INDENT}}$ worktreectl {command.example}")
        sections.append("\n".join(rows))
    return "\n\n".join([*sections, _FOOTER])
