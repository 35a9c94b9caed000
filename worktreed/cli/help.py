"""The commands by job, each with an example, for `--help`."""

import textwrap
from collections.abc import Mapping

GROUPS = {
    "Look before you act": {
        "precheck": "precheck --allow-dirty",
        "verdict": "verdict --exit-code",
        "list": "list --stale",
        "watch": "watch --all-repos",
        "overlap": "overlap --json",
        "detect-context": "detect-context -C src",
    },
    "Make and enter a worktree": {
        "create": "create fix/login --setup -- claude",
        "provision": "provision login",
        "setup": "setup login",
        "init": "init --dry-run",
        "run": "run login -- make test",
        "path": "path login",
        "ids": "ids",
    },
    "Share a checkout": {"claim": "claim", "release": "release", "hook": "hook claude"},
    "Tidy up": {
        "remove": "remove login --delete-branch",
        "cleanup": "cleanup --dry-run",
        "trash list": "trash list",
        "trash empty": "trash empty login",
    },
    "Get something back": {
        "undo": "undo login",
        "rescue list": "rescue list src/app.py",
        "rescue show": "rescue show --at 12 src/app.py",
        "rescue restore": "rescue restore .",
        "rescue forget": "rescue forget secrets.json",
        "recover": "recover --apply",
    },
    "Set up and check": {
        "install": "install claude",
        "uninstall": "uninstall all",
        "doctor": "doctor",
        "shell-init": "shell-init zsh",
        "completions": "completions fish",
        "register": "register ~/src/shop",
        "unregister": "unregister ~/src/shop",
        "repos": "repos",
        "daemon start": "daemon start",
        "daemon stop": "daemon stop",
        "daemon status": "daemon status",
        "daemon log": "daemon log -n 20",
    },
}
EXAMPLES = {name: f"worktreectl {use}" for group in GROUPS.values() for name, use in group.items()}

_WHICH = """\
Which one gets it back?
  undo     a whole worktree that `remove` or `cleanup` took
  rescue   uncommitted files that a reset, a clean or an rm wiped
  recover  a checkout that git suddenly calls bare; it restores no files

`worktreectl COMMAND --help` lists a command's options."""
_INDENT = 18


def overview(summaries: Mapping[str, str], columns: int) -> str:
    sections = []
    for job, names in GROUPS.items():
        rows = [f"{job}:"]
        for name in names:
            rows += textwrap.wrap(
                summaries[name],
                columns,
                initial_indent=f"  {name}".ljust(_INDENT),
                subsequent_indent=" " * _INDENT,
            )
            rows.append(f"{'':{_INDENT}}$ {EXAMPLES[name]}")
        sections.append("\n".join(rows))
    return "\n\n".join([*sections, _WHICH])
