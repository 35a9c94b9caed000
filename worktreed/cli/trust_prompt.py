"""Asks a person to approve a repository's commands. This is the only code that approves any.

It runs in the process that the person started, and never in the daemon. It reads the commands
itself, and stores the very text that it showed. It asks only about text that is all on the screen,
and discards whatever was typed before the question.
"""

import os
import termios

import anyio

from worktreectl import relay
from worktreed.agents.person import sign_of_an_agent
from worktreed.base.errors import Code, Failure, as_failure
from worktreed.base.event_loop import run_async
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.cli.command import format_warnings
from worktreed.cli.terminal import columns_and_rows, is_background_job
from worktreed.cli.trust_text import command_rows, plain_ascii, wrapped
from worktreed.git.runner import Git
from worktreed.provision.repo_commands import RepoCommands, read_repo_commands
from worktreed.store import trust
from worktreed.tracking.repo import DirectSource, Repo

# This ends any style or character set that earlier output left on, such as concealed text.
_PLAIN_STYLE = "\x1b[0m\x1b(B"


async def open_repo(path: str) -> Repo:
    return await DirectSource().open(await Git.checked(dict(os.environ)), path)


async def refusal_to_ask(repo: Repo) -> Failure | None:
    """Return why nobody here can approve a command, or None if a person can."""
    if sign := await read_in_thread(sign_of_an_agent, await repo.config()):
        return Failure(
            Code.NOT_TRUSTED,
            f"only a person may approve a repository's commands, and {sign}",
            "ask the user to run `worktreectl trust` in a terminal of their own",
        )
    if not (os.isatty(0) and os.isatty(2)):
        return Failure(
            Code.NOT_TRUSTED,
            "approving a repository's commands needs a terminal",
            "run `worktreectl trust` in one, without redirecting its input or its errors",
        )
    return None


async def ask_to_approve(repo: Repo, commands: RepoCommands) -> list[str]:
    """Ask about each unapproved command, a screenful at a time. Return any warnings.

    The caller has checked `refusal_to_ask`.
    """
    common_dir = repo.here.common_dir
    columns, height = columns_and_rows(2)
    heading = wrapped(f"{plain_ascii(commands.file)} asks to run these as you:", columns)
    # The question takes a row, or two if the terminal is narrow.
    room = height - len(heading) - 2
    screens: list[dict[str, list[str]]] = []
    warnings = []
    for name, approval in (await read_in_thread(commands.approvals, common_dir)).items():
        if approval == "approved":
            continue
        state = "changed" if approval == "changed" else "new"
        rows = command_rows(name, commands.texts[name], state, columns)
        if len(rows) > room:
            warnings.append(
                f"commands.{name} cannot be approved here: it takes {len(rows):,} rows, and this "
                f"terminal can show {max(room, 0)} at once; enlarge the terminal or shorten the "
                "command, which `worktreectl trust --list` prints"
            )
        elif screens and len(rows) + sum(map(len, screens[-1].values())) <= room:
            screens[-1][name] = rows
        else:
            screens.append({name: rows})
    for screen in screens:
        shown = [*heading, *(row for rows in screen.values() for row in rows)]
        if await _confirm(shown, f"Approve {', '.join(screen)}? [y/N] "):
            texts = {name: commands.texts[name] for name in screen}
            await finish_in_thread(trust.approve, common_dir, commands.file, texts)
    return warnings


async def _confirm(rows: list[str], question: str) -> bool:
    style = "" if os.environ.get("TERM") == "dumb" else _PLAIN_STYLE
    relay.write(2, style + "".join(f"{row}\n" for row in rows))
    try:
        termios.tcdrain(2)
        termios.tcflush(0, termios.TCIFLUSH)
    except termios.error:
        return False
    relay.write(2, question)
    await anyio.wait_readable(0)
    return relay.read_yes_or_no()


async def offer_trust(path: str) -> None:
    """Ask in the middle of a change, if a person is there. The change goes on in any case."""
    try:
        repo = await open_repo(path)
        # A background job that asked would be stopped, and its change with it.
        if is_background_job() or await refusal_to_ask(repo):
            return
        warnings = await ask_to_approve(repo, await read_repo_commands(repo))
    except (Failure, OSError) as error:
        warnings = [f"nothing was approved: {as_failure(error).message}"]
    relay.write(2, format_warnings(warnings))


def offer_trust_from_shim(path: str) -> None:
    run_async(offer_trust, path)
