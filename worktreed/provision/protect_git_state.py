"""Keeps one worktree's setup from changing git's settings and hooks for all the other checkouts.

Install scripts and setup commands often install hooks, and the hooks folder and the repository's
config are shared. So both are read before and after setup. A change that names this worktree's path
was made for this worktree, and is undone, unless that could undo an edit of the user's too. Any
other change may be the user's, and gets a warning.

The earlier state is kept in the worktree's git directory while setup runs. There, a resumed setup
finds what a killed one should have put back. A parallel setup finds it too, and so never takes this
worktree's changes for the state to return to.
"""

import contextlib
import hashlib
import os
from collections.abc import AsyncIterator
from difflib import SequenceMatcher
from functools import partial

import anyio

from worktreed.base.atomic_write import (
    ChangedMeanwhile,
    create_file,
    replace_atomically,
    replace_if_unchanged,
    write_own_file,
)
from worktreed.base.deleting import delete_own_file
from worktreed.base.errors import Failure, describe
from worktreed.base.paths import is_within, read_text
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.wire import to_json
from worktreed.git.config import Config, expand_path, read_config
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS
from worktreed.git.worktrees import admin_directories
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.hooks_folder import provide_hooks
from worktreed.lifecycle.shared_git_state import (
    HookFile,
    SharedState,
    hooks_naming,
    keys_naming,
    list_for_user,
    names_checkout,
    read_hook,
    read_shared_state,
)
from worktreed.provision.job import SetupJob
from worktreed.store.formats import Versioned, parse_versioned

FORMAT = 1
_BEFORE_FILE = "worktreed-before-setup.json"
# No installer writes these settings, and a person may well point one at a new worktree.
_SET_BY_PEOPLE = ("remote.", "url.", "safe.", "alias.", "worktreed.")


class _BeforeSetup(Versioned):
    """The content of the file that keeps the shared state while a setup runs."""

    state: SharedState


@contextlib.asynccontextmanager
async def protecting_git_state(job: SetupJob, *, needs_hooks: bool = True) -> AsyncIterator[None]:
    """Run a setup, and then, however it ends, check the shared state and the worktree's hooks.

    `needs_hooks` is false for a worktree in which nobody commits.
    """
    change, checkout = job.change, job.files.location
    # The main checkout, or the worktree that stands for it, is where hooks should be installed.
    if not checkout.linked or job.root == job.source_checkout.directory:
        yield
        return
    async with change.journal.lock():
        before, _ = await _read_state(change)
        await read_in_thread(_disregard_unfinished_setups, before, checkout.common_dir)
        content = to_json(_BeforeSetup(FORMAT, before)).encode()
        file = f"{checkout.git_dir}/{_BEFORE_FILE}"
        await finish_in_thread(partial(write_own_file, file, content, mode=0o600, durable=False))
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            try:
                async with change.journal.lock():
                    await _undo_or_report(job, before)
                    await finish_in_thread(delete_own_file, file)
                if needs_hooks:
                    await provide_hooks(change, checkout, await read_config(change.git, checkout))
            except (Failure, OSError) as error:
                change.warn(f"could not check git's settings and hooks: {describe(error)}")


async def undo_killed_setup(job: SetupJob) -> None:
    """Put back what a killed setup changed, for a worktree whose setup will not be resumed."""
    file = f"{job.files.location.git_dir}/{_BEFORE_FILE}"
    try:
        text = await read_in_thread(read_text, file) or ""
        before = parse_versioned(file, text, _BeforeSetup, FORMAT).state
    except (Failure, ValueError):
        # No setup was running, or none from which anything can be put back.
        return
    async with job.change.journal.lock():
        await _undo_or_report(job, before, reports_others=False)


async def _read_state(change: ChangeContext) -> tuple[SharedState, Config]:
    config, common_dir = (
        await read_config(change.git, change.repo_location),
        change.journal.common_dir,
    )
    return await read_in_thread(read_shared_state, change.git, config, common_dir), config


def _disregard_unfinished_setups(state: SharedState, common_dir: str) -> None:
    """Take out of `state` what running or killed setups have pointed at their own worktrees."""
    for root, (git_dir, *_) in admin_directories(common_dir).items():
        file, checkout = f"{git_dir}/{_BEFORE_FILE}", Location(root, git_dir, common_dir)
        try:
            earlier = parse_versioned(file, read_text(file) or "", _BeforeSetup, FORMAT).state
        except (Failure, ValueError):
            # That worktree has no unfinished setup, or none from which anything can be put back.
            continue
        for key in keys_naming(state, checkout):
            del state.settings[key]
            if key in earlier.settings:
                state.settings[key] = earlier.settings[key]
        for path in hooks_naming(state, checkout):
            del state.hooks[path]
            if path in earlier.hooks:
                state.hooks[path] = earlier.hooks[path]


async def _undo_or_report(
    job: SetupJob, before: SharedState, *, reports_others: bool = True
) -> None:
    change, checkout = job.change, job.files.location
    after, config = await _read_state(change)
    if after == before:
        return
    keys = sorted({*keys_naming(after, checkout)} - {*keys_naming(before, checkout)})
    hooks = sorted({*hooks_naming(after, checkout)} - {*hooks_naming(before, checkout)})
    if keys or hooks:
        saved = await finish_in_thread(_save_copies, job.saved_folder, after, keys, hooks)
        for key in keys:
            if not key.startswith(_SET_BY_PEOPLE):
                await _put_back_setting(change, checkout, key, before, after)
        # With `core.hooksPath` put back, a different folder may be the one that holds the hooks.
        after, config = await _read_state(change)
        for path in filter(after.hooks.__contains__, hooks):
            with contextlib.suppress(OSError):
                old, new = before.hooks.get(path), after.hooks[path]
                if _is_only_the_installers(before, path, new, checkout):
                    await finish_in_thread(_put_back_hook, job.root, path, old, new)
        after, config = await _read_state(change)
        _report_undone(job, after, keys, hooks, saved)
    if reports_others:
        await read_in_thread(_disregard_unfinished_setups, after, checkout.common_dir)
        await read_in_thread(_report_other_changes, job, before, after, config)


def _save_copies(folder: str, after: SharedState, keys: list[str], hooks: list[str]) -> str:
    """Save what is about to be undone, as text for a person. Return the file's path."""
    parts = [os.fsencode(f"{key} = {value}\n") for key in keys for value in after.settings[key]]
    for path in hooks:
        hook = after.hooks[path]
        parts.append(os.fsencode(f"\n==> {path}{f' -> {hook.link}' if hook.link else ''}\n"))
        parts.append(hook.content or b"")
    content = b"".join(parts)
    os.makedirs(folder, exist_ok=True)
    file = f"{folder}/{hashlib.sha256(content).hexdigest()[:12]}-hooks-and-settings"
    write_own_file(file, content, mode=0o600)
    return file


async def _put_back_setting(
    change: ChangeContext, checkout: Location, key: str, before: SharedState, after: SharedState
) -> None:
    """Replace the values that name the worktree with those that they displaced.

    git matches the exact value under its own lock, so a value that was set since then stays.
    """
    values = after.settings[key]
    displaced = [value for value in before.settings.get(key, []) if value not in values]
    # git lists names in lower case, but writes a name into the file as it is given.
    key = "core.hooksPath" if key == "core.hookspath" else key
    for value in (value for value in values if names_checkout(value, checkout)):
        edit = ("--replace-all", key, displaced.pop(0)) if displaced else ("--unset-all", key)
        await change.git.run_despite_locks(
            change.repo_location, "config", "--local", "--fixed-value", *edit, value, ok=ANY_STATUS
        )


def _is_only_the_installers(
    before: SharedState, path: str, new: HookFile, checkout: Location
) -> bool:
    """Return whether the hook was made or replaced, or edited only to name the worktree.

    Any other edit may have been made by a person while setup ran, or since it was killed.
    """
    if (old := before.hooks.get(path)) is None:
        # In a folder that git did not use before setup, the hook may be an old one.
        return os.path.dirname(path) in before.folders or path in before.folders
    if old.link != new.link:
        return True
    old_lines, new_lines = (
        [line for line in os.fsdecode(hook.content or b"").split("\n") if line and line[:2] != "#!"]
        for hook in (old, new)
    )
    edits = [
        (old_end - old_start, new_lines[new_start:new_end])
        for kind, old_start, old_end, new_start, new_end in SequenceMatcher(
            None, old_lines, new_lines
        ).get_opcodes()
        if kind != "equal"
    ]
    was_replaced = 2 * sum(removed for removed, _ in edits) > len(old_lines)
    return was_replaced or all(
        removed <= len(added) and all(names_checkout(line, checkout) for line in added)
        for removed, added in edits
    )


def _put_back_hook(root: str, path: str, old: HookFile | None, new: HookFile) -> None:
    """Make the hook what it was before setup, if it is still as setup left it."""

    def require_unchanged() -> None:
        if read_hook(path) != new:
            raise ChangedMeanwhile(path)

    def create(staged: str) -> None:
        assert old
        if old.link:
            os.symlink(old.link, staged)
        else:
            create_file(staged, old.content or b"", mode=0o600, durable=True)
            os.chmod(staged, old.mode)

    # If the hooks folder itself now leads into the worktree, these are the worktree's own files.
    if os.path.isdir(path) or is_within(os.path.realpath(os.path.dirname(path)), root):
        return
    if old is None:
        require_unchanged()
        os.unlink(path)
    elif old.link and old.link == new.link:
        # The installer wrote through the link.
        if old.content is not None:
            replace_if_unchanged(path, new.content, old.content)
    elif old.link or old.content is not None:
        replace_atomically(path, create, require_unchanged)


def _report_undone(
    job: SetupJob, now: SharedState, keys: list[str], hooks: list[str], saved: str
) -> None:
    checkout = job.files.location
    keys_left = [key for key in keys if key in keys_naming(now, checkout)]
    hooks_left = [path for path in hooks if path in hooks_naming(now, checkout)]
    cause = "setup pointed git's shared settings or hooks at this worktree"
    if undone := list_for_user(
        [key for key in keys if key not in keys_left],
        [path for path in hooks if path not in hooks_left],
    ):
        job.change.warn(
            f"{cause}, which would break the other checkouts once it is removed, so these are as "
            f"they were before: {undone}. Install hooks from the main checkout; setup's version "
            f"is in {saved}"
        )
    if keys_left or hooks_left:
        job.change.warn(
            f"{cause}, and that could not be undone safely: "
            f"{list_for_user(keys_left, hooks_left)}. "
            "Before you remove this worktree, correct them, or install the hooks again from the "
            "main checkout"
        )


def _report_other_changes(
    job: SetupJob, before: SharedState, after: SharedState, config: Config
) -> None:
    """Warn of the changes that are left alone. This does blocking I/O."""
    keys = sorted(
        key
        for key in before.settings | after.settings
        if before.settings.get(key) != after.settings.get(key)
    )
    hooks = sorted(
        path
        for path in before.hooks | after.hooks
        if before.hooks.get(path) != after.hooks.get(path)
    )
    if not (keys or hooks):
        return
    consequence, main = "", job.source_checkout.directory
    if "core.hookspath" in keys:
        was = before.settings.get("core.hookspath", ["not set"])[-1]
        consequence = f". core.hooksPath was {was}"
        folder = config.get("core.hooksPath")
        if folder and not os.path.isdir(os.path.join(main, expand_path(job.change.git, folder))):
            consequence += f"; {main} has no {folder}, so it runs no hooks until you install there"
    job.change.warn(
        "git's shared settings or hooks changed during setup, for every checkout: "
        f"{list_for_user(keys, hooks)}{consequence}"
    )
