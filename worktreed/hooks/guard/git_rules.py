"""This module lists the guard's rules: what each git subcommand would do to a checkout.

A rule is an async function that is given the checkout and the words after the subcommand. It
returns an `Effect`, or None if the command is harmless. A rule only describes the effect:
`judge.py` asks who it harms, and a snapshot saves the files.

To add a rule for another git command:

1. Write the function in one of the modules imported here; `checkout_index` is a short one to copy.
   Parse the words with `ParsedArguments`, naming the options that take a value, and ask the
   `TargetCheckout` which uncommitted files are at stake. Return early where the words alone show
   that the command is harmless, so that the repository is not opened. Any word may contain
   `UNKNOWN`, which stands for text that only running the shell command would reveal.
2. Add the function to `RULES` under the subcommand's name.
3. In `shell/programs.py`, remove that name from `HARMLESS_SUBCOMMANDS`, or the rule never runs. Add
   it to `WORKING_SUBCOMMANDS` if it changes the checkout that it runs in.
4. Add commands that must be denied, and ones that must pass, to `tests/hooks/command_tables.py`.
"""

from collections.abc import Awaitable, Callable, Sequence

from worktreed.hooks.guard import git_checkout_effects, git_file_effects, git_ref_effects
from worktreed.hooks.guard.effects import Effect
from worktreed.hooks.guard.target_checkout import TargetCheckout

Rule = Callable[[TargetCheckout, Sequence[str]], Awaitable[Effect | None]]

RULES: dict[str, Rule] = {
    **dict.fromkeys(("add", "stage"), git_file_effects.add),
    "commit": git_file_effects.commit,
    "stash": git_file_effects.stash,
    "reflog": git_file_effects.reflog,
    "restore": git_file_effects.restore,
    "clean": git_file_effects.clean,
    "rm": git_file_effects.rm,
    "read-tree": git_file_effects.read_tree,
    "checkout-index": git_file_effects.checkout_index,
    "reset": git_ref_effects.reset,
    "checkout": git_ref_effects.checkout,
    "switch": git_ref_effects.switch,
    "merge": git_ref_effects.merge,
    "pull": git_ref_effects.pull,
    "rebase": git_ref_effects.rebase,
    **dict.fromkeys(("cherry-pick", "revert", "am"), git_ref_effects.abort_or_skip),
    "bisect": git_ref_effects.bisect,
    **dict.fromkeys(("update-ref", "symbolic-ref"), git_ref_effects.update_ref),
    "refs": git_ref_effects.refs,
    "branch": git_ref_effects.branch,
    "fetch": git_ref_effects.fetch,
    "push": git_ref_effects.push,
    "history": git_ref_effects.history,
    "replay": git_ref_effects.replay,
    **dict.fromkeys(("filter-repo", "filter-branch"), git_ref_effects.rewrite_all),
    "worktree": git_checkout_effects.worktree,
    "submodule": git_checkout_effects.submodule,
}
