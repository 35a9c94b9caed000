"""Declares the methods for the registry, the list of repositories that the daemon knows."""

from typing import Annotated

from worktreed.api.method import Params, PathParam, method
from worktreed.api.request_context import RequestContext, main_path
from worktreed.base.disk_spelling import real_path
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.discovery import locate
from worktreed.store.registry import Registration


class ReposResult(Model):
    """The content of the registry."""

    repos: Annotated[
        list[Registration],
        about(
            "Every registered repository, whether `register` added it or another method used it."
        ),
    ]


@method("register")
async def register(context: RequestContext, params: PathParam) -> Registration:
    """Watch a repository from now on, and after each restart, even if it goes unused."""
    repo = await context.open_for_change(params.path)
    entry = await context.registry.register(repo.here.common_dir, await main_path(repo), pin=True)
    context.repo_source.warm(repo.git, entry.path)
    return entry


@method("unregister")
async def unregister(context: RequestContext, params: PathParam) -> Registration:
    """Forget a repository, even one that no longer exists, without changing anything in it."""
    entries = context.registry.entries()
    path = await read_in_thread(real_path, params.path)
    entry = next((entry for entry in entries if path in (entry.path, entry.git_dir)), None)
    if entry is None:
        common_dir = (await locate(await context.git(), params.path)).common_dir
        entry = next((entry for entry in entries if entry.git_dir == common_dir), None)
    if entry is None:
        raise Failure(
            Code.NOT_FOUND,
            f"{params.path} is not registered",
            "`worktreectl repos` lists the registered repositories",
        )
    await context.registry.unregister(entry.git_dir)
    context.repo_source.forget(entry.git_dir)
    return entry


@method("repos")
async def repos(context: RequestContext, params: Params) -> ReposResult:
    """List the registered repositories."""
    return ReposResult(context.registry.entries())
