"""Does a command's work in the caller's own process, where git answers every question."""

import os
import signal

import anyio

from worktreectl import relay
from worktreed.agents.caller import Caller
from worktreed.api.request_context import RequestContext
from worktreed.base.event_loop import run_async, wait_for_children_without_threads
from worktreed.cli.command import Command, Output, Request
from worktreed.cli.console import Console
from worktreed.cli.run import execute
from worktreed.store.registry import Registry
from worktreed.system.processes import is_in_pid_sandbox
from worktreed.tracking.query_source import QuerySource
from worktreed.tracking.repo import DirectSource


def run_in_process(request: Request, *, is_socket_forbidden: bool) -> Output:
    command: Command = request.args.command
    if command.choose_from_stdin:
        request.args.input = relay.read_input()
        command = command.choose_from_stdin(request)
    return run_async(_execute, command, request, is_socket_forbidden or is_in_pid_sandbox())


async def _offer_trust(path: str) -> None:
    # This import is late because it loads the reading of settings, and few commands ever ask.
    from worktreed.cli.trust_prompt import offer_trust

    await offer_trust(path)


async def _execute(command: Command, request: Request, sandboxed: bool) -> Output:
    async def ask_yes_or_no(question: str) -> bool:
        relay.write(2, question)
        await anyio.wait_readable(0)
        return relay.read_yes_or_no()

    wait_for_children_without_threads()
    console = Console(request, lambda text: relay.write(2, text), ask_yes_or_no, _offer_trust)
    caller = Caller(os.getpid(), request.invocation.env, sandboxed)
    is_short_query = command.method and not (command.method.changes or command.method.waits)
    source = QuerySource() if is_short_query else DirectSource()
    context = RequestContext(source, Registry(), caller, console.reporter)
    output = Output(exit_code=relay.INTERRUPTED)
    # A signal cancels the work, which then rolls itself back.
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:

            async def cancel_on_signal() -> None:
                output.exit_code = 128 + await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_on_signal)
            async with console.spinner():
                output = await execute(command, request, context)
            tasks.cancel_scope.cancel()
    return output
