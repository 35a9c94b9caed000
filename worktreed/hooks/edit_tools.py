"""Reads the input of the agents' file-editing tools: which files change, and to what.

The prediction matters because minutes may pass between the two events around an edit, while the
agent waits for permission. If the file then holds anything but what the tool was to write, someone
else has changed it too.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

# These are in lower case.
EDIT_TOOLS = frozenset(
    "write edit multiedit notebookedit apply_patch write_file replace create str_replace".split()
)
_PATCH_START = "*** Begin Patch"
_PATCH_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
_SHELL_PATCH = re.compile(r"\s*apply_?patch\b")


@dataclass(slots=True)
class FileChange:
    """What a tool is to do to one file. If no field but `path` is set, that is unknown."""

    # This is as the tool got it, so it may be relative.
    path: str
    new_content: str | None = None
    # Each has the old text, the new text, and whether every occurrence is replaced.
    replacements: list[tuple[str, str, bool]] = field(default_factory=list)
    added_lines: list[str] = field(default_factory=list)
    removed_lines: list[str] = field(default_factory=list)

    def expected_digest(self, before: str) -> str | None:
        """Return the `line_digest` of the file after the change, or None if it is unknown."""
        if self.new_content is not None:
            return line_digest(self.new_content)
        if self.added_lines or self.removed_lines:
            lines = _lines(before.splitlines()) + _lines(self.added_lines)
            return _digest(lines - _lines(self.removed_lines))
        text = before.replace("\r\n", "\n")
        for old, new, replaces_all in self.replacements:
            if old not in text:
                # Some tools accept a near match, whose result we cannot predict.
                return None
            text = text.replace(old, new, -1 if replaces_all and old else 1)
        return line_digest(text) if self.replacements else None


def line_digest(text: str) -> str:
    """Return a digest of the text's lines that ignores their order, and the space around them.

    Tools adjust line endings and trailing space, and a patch does not say where its lines go.
    """
    return _digest(_lines(text.splitlines()))


def _lines(lines: Iterable[str]) -> Counter[str]:
    return Counter(filter(None, (line.strip().removeprefix("\ufeff") for line in lines)))


def _digest(lines: Counter[str]) -> str:
    text = "\n".join(sorted(lines.elements()))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _text(fields: dict[str, object], *names: str) -> str | None:
    return next((value for name in names if isinstance(value := fields.get(name), str)), None)


def changes_of_tool(tool_input: object) -> list[FileChange]:
    """Return the changes that an editing tool's input describes."""
    fields = tool_input if isinstance(tool_input, dict) else {"command": tool_input}
    if path := _text(fields, "file_path", "notebook_path", "path"):
        change = FileChange(path, _text(fields, "content", "file_text"))
        listed = fields.get("edits")
        for edit in listed if isinstance(listed, list) else [fields]:
            if isinstance(edit, dict):
                old, new = (
                    _text(edit, "old_string", "old_str"),
                    _text(edit, "new_string", "new_str"),
                )
                if old is not None and new is not None:
                    replaces_all = bool(edit.get("replace_all") or edit.get("allow_multiple"))
                    change.replacements.append((old, new, replaces_all))
        return [change]
    return _changes_of_patch(_text(fields, "command", "input", "patch") or "")


def changes_of_command(command: str) -> list[FileChange]:
    """Return the changes of a patch that Codex is given as a shell command."""
    return _changes_of_patch(command) if _SHELL_PATCH.match(command) else []


def _changes_of_patch(patch: str) -> list[FileChange]:
    changes: list[FileChange] = []
    for line in patch.partition(_PATCH_START)[2].splitlines():
        if header := _PATCH_HEADER.fullmatch(line.rstrip()):
            if header[1] == "Move to" and changes:
                # The lines that follow belong to a file that is under another name by then.
                changes.append(FileChange(header[2]))
                changes.append(FileChange(os.devnull))
            else:
                changes.append(FileChange(header[2], "" if header[1] == "Add File" else None))
        elif changes and line[:1] == "+":
            if changes[-1].new_content is None:
                changes[-1].added_lines.append(line[1:])
            else:
                changes[-1].new_content += line[1:] + "\n"
        elif changes and line[:1] == "-":
            changes[-1].removed_lines.append(line[1:])
    return [change for change in changes if change.path != os.devnull]
