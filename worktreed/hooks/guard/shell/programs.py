"""This module sorts programs by what the guard has to know about a call of them.

A reader changes no file. A judged program has rules that say what a call of it changes. Any other
program may change files in its directory, but the guard cannot tell which.
"""

from collections.abc import Sequence


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# `mkdir` and `rmdir` are here because git does not see an empty folder.
READERS = _names(
    "ls tree cat tac bat head tail less more nl wc grep egrep fgrep rg ag ack diff cmp comm cut tr "
    "uniq paste column fold fmt rev jq od xxd hexdump strings base64 file stat du df md5sum "
    "sha1sum sha256sum shasum cksum echo printf test [ [[ pwd basename dirname realpath readlink "
    "which whereis type whoami id uname hostname date printenv ps pgrep lsof nproc seq expr sleep "
    "wait yes man help set unset shopt trap umask ulimit alias hash shift return break continue "
    "exit kill mkdir rmdir mktemp"
)
# `file_commands.py` has a rule for each of these. A redirection is a call of `>` or `>>`.
FILE_PROGRAMS = _names(
    "> >> rm unlink shred rimraf trash trash-put mv cp install ln rsync tee touch truncate dd "
    "chmod sed perl awk gawk sort find curl wget"
)
SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
FORGE_PROGRAMS = ("gh", "glab")
JUDGED_PROGRAMS = FILE_PROGRAMS | {"git", "worktreectl", "worktreectl-python", *FORGE_PROGRAMS}
# After one of these programs has run, a folder that does not exist yet may be a checkout.
ARCHIVE_PROGRAMS = ("tar", "unzip")

# These subcommands of git change no checkout and no local branch. That is certain, because git lets
# no alias take the name of one of its own commands.
HARMLESS_SUBCOMMANDS = _names(
    "status diff log show rev-parse grep blame annotate ls-files ls-tree ls-remote cat-file "
    "rev-list diff-tree diff-index diff-files range-diff describe shortlog whatchanged cherry "
    "check-ignore check-attr check-ref-format merge-base merge-tree name-rev for-each-ref show-ref "
    "show-branch config remote tag notes help version var count-objects fsck hash-object "
    "verify-commit verify-tag archive"
)
# These subcommands change the index, HEAD or files of the checkout that they run in.
WORKING_SUBCOMMANDS = _names(
    "add stage commit reset checkout switch restore stash clean merge rebase pull cherry-pick "
    "revert am apply rm mv bisect submodule read-tree checkout-index update-index sparse-checkout "
    "history filter-branch filter-repo format-patch mergetool"
)
# These options of git itself, which come before the subcommand, take a value.
GIT_VALUE_OPTIONS = _names("-C -c --git-dir --work-tree --namespace --config-env --attr-source")

_FIND_ACTIONS = _names("-delete -exec -execdir -ok -okdir -fprint -fprintf -fls")


def only_reads(program: str, arguments: Sequence[str]) -> bool:
    """Return whether the words alone show that a call changes nothing."""
    match program:
        case "git":
            return git_subcommand(arguments) in HARMLESS_SUBCOMMANDS
        case "find":
            return _FIND_ACTIONS.isdisjoint(arguments)
        case "sed":
            return not _has_option(arguments, "i", "--in-place")
        case "sort":
            return not _has_option(arguments, "o", "--output")
        case "awk" | "gawk":
            return "inplace" not in arguments
    return program in READERS or list(arguments) in (["--version"], ["--help"])


def git_subcommand(arguments: Sequence[str]) -> str | None:
    """Return the first word after git's own options."""
    words = iter(arguments)
    for word in words:
        if word in GIT_VALUE_OPTIONS:
            next(words, None)
        elif not word.startswith("-"):
            return word
    return None


def _has_option(arguments: Sequence[str], letter: str, long_name: str) -> bool:
    return any(
        word.startswith(long_name) or (word[:1] == "-" and word[:2] != "--" and letter in word)
        for word in arguments
    )
