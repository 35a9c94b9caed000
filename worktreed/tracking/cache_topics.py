"""Defines topics, which name the parts of a git directory that a cached fact depends on.

A topic is a path relative to the common git directory, or one of the groups below. When a file
changes, its topics are marked as changed, and the facts that depend on them are read again. A fact
that depends on a path also depends on each directory above it. Every fact depends on
GLOBAL_INVALIDATION.
"""

from worktreed.base.caches import cached_while_busy
from worktreed.base.paths import join_relative
from worktreed.git.location import Location

Topics = tuple[str, ...]

# Marking this topic makes every cached fact outdated. As a path, it is the git directory itself. It
# is also marked by whatever can change any answer: the configuration, ignore and attribute rules,
# grafts and lost events.
GLOBAL_INVALIDATION = ""
ANY_REF = "<refs>"
ANY_REFLOG = "<reflogs>"
ANY_WORKTREE = "<worktrees>"
ANY_TICKET = "<tickets>"
STORE_DIRECTORY = "worktreed"
# The landing queue's files in STORE_DIRECTORY start like this. They have a topic of their own, so
# that a moving queue outdates no other fact.
TICKET_PREFIX = "ticket-"

# HISTORY is for facts about commits that are given by id, such as a merge base. Those facts change
# only if a shallow clone's depth changes or `git replace` substitutes an object, and both of those
# mark GLOBAL_INVALIDATION. But where refs are stored in git's reftable format, a `git replace`
# cannot be told from any other update of a ref, so HISTORY depends on the whole reftable too.
HISTORY: Topics = (GLOBAL_INVALIDATION, "reftable")
REFS: Topics = (GLOBAL_INVALIDATION, ANY_REF)
WORKTREES: Topics = (GLOBAL_INVALIDATION, ANY_REF, ANY_WORKTREE)
STORE: Topics = (GLOBAL_INVALIDATION, STORE_DIRECTORY)
LANDING_QUEUE: Topics = (*STORE, ANY_TICKET)
# This covers everything in the git directory that a fact about a worktree can depend on, apart from
# that worktree's index.
SHARED_BY_WORKTREES: Topics = (*WORKTREES, ANY_REFLOG, STORE_DIRECTORY)


def of_paths(*paths: str) -> Topics:
    found = {GLOBAL_INVALIDATION}
    for path in paths:
        while path:
            found.add(path)
            path = path.rpartition("/")[0]
    return tuple(found)


@cached_while_busy
def of_refs(*refs: str) -> Topics:
    return of_paths(*refs, "packed-refs", "reftable")


@cached_while_busy
def of_admin(location: Location, *names: str) -> Topics:
    """Return the topics of files in one worktree's admin directory, `.git/worktrees/<name>`.

    For the main checkout, the files are in `.git` itself.
    """
    admin = location.git_dir[len(location.common_dir) + 1 :]
    return of_paths(*(join_relative(admin, name) for name in names))


def of_head(location: Location) -> Topics:
    """Return the topics of HEAD and of the configuration, which can depend on the branch."""
    return of_admin(location, "HEAD", "reftable", "commondir", "config.worktree")
