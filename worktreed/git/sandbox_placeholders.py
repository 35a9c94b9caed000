"""Recognises the placeholder files that Claude Code's sandbox puts in a checkout.

On Linux the sandbox keeps a command from creating files such as `.bashrc`, by mounting `/dev/null`
at those paths while the command runs. A mount needs a file to cover, so the sandbox first creates
one. git lists these placeholders as untracked, but they are nobody's work.

Inside the sandbox a placeholder is the null device. Outside it is an empty file of mode 0444, which
counts only if it also has a name that the sandbox protects. So a file with any content is never
taken for a placeholder. The functions that take a `root` do blocking I/O.
"""

import os
import stat

CLAUDE_FOLDER = ".claude"
_PLACEHOLDER_MODE = stat.S_IFREG | 0o444
# The sandbox puts these in the folder in which Claude Code was started, which need not be the root.
_PROTECTED_NAMES = frozenset(
    ".bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode "
    ".zprofile .zshrc".split()
)
# Claude Code's sandbox sets this variable for the commands that it runs.
_RUNS_IN_SANDBOX = "SANDBOX_RUNTIME" in os.environ


def has_placeholder_name(path: str) -> bool:
    """Return whether the sandbox protects this path.

    Every name directly in `.claude/` counts, because each release of Claude Code adds some.
    """
    folder, _, name = path.rpartition("/")
    return name in _PROTECTED_NAMES or (
        bool(name) and (folder == CLAUDE_FOLDER or folder.endswith(f"/{CLAUDE_FOLDER}"))
    )


def is_placeholder(path: str, mode: int, size: int) -> bool:
    """Return whether an untracked file with this mode and size is a placeholder."""
    # git cannot store a device, so a device holds no work, whatever its name is.
    return stat.S_ISCHR(mode) or (
        size == 0 and mode == _PLACEHOLDER_MODE and has_placeholder_name(path)
    )


def is_placeholder_on_disk(root: str, path: str) -> bool:
    """Return whether an untracked file that has just been listed is, or was, a placeholder.

    The sandbox deletes its placeholders when its command ends, which may be after the listing.
    """
    # The sandbox also covers the paths that the user's settings deny. Only a process inside it sees
    # those as devices, so any other process is spared a system call for each untracked file.
    if not (has_placeholder_name(path) or _RUNS_IN_SANDBOX):
        return False
    try:
        info = os.lstat(f"{root}/{path}")
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return is_placeholder(path, info.st_mode, info.st_size)


def may_hold_placeholders(root: str, folder: str, since_ns: int) -> bool:
    """Return whether an untracked folder has placeholders, or may have had some at `since_ns`.

    `folder` ends in a slash. The sandbox always makes placeholders in `.claude/`, so only that
    folder is looked at.
    """
    if not f"/{folder}".endswith(f"/{CLAUDE_FOLDER}/"):
        folder += f"{CLAUDE_FOLDER}/"
    try:
        names = os.listdir(f"{root}/{folder}")
        return (
            any(is_placeholder_on_disk(root, folder + name) for name in names)
            or os.stat(f"{root}/{folder}").st_mtime_ns >= since_ns
        )
    except OSError:
        return False
