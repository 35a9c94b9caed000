"""Names for what a fact depends on.

A topic is a path relative to the common git directory, or one of the groups below. A fact that
depends on a path also depends on each directory above it, up to EVERYTHING.
"""

from worktreed.base.caches import cached_while_busy
from worktreed.base.paths import beneath
from worktreed.git.location import Location

Topics = tuple[str, ...]

# Also touched by whatever can change any answer: config, rules, grafts, lost events.
EVERYTHING = ""
ANY_REF = "<refs>"
ANY_WORKTREE = "<worktrees>"
STORE_DIRECTORY = "worktreed"

# Facts about given commits, which only shallow history and replaced objects can change. In a
# reftable, a replacement looks like any other change to a ref.
HISTORY: Topics = (EVERYTHING, "reftable")
REFS: Topics = (EVERYTHING, ANY_REF)
WORKTREES: Topics = (EVERYTHING, ANY_REF, ANY_WORKTREE)
STORE: Topics = (EVERYTHING, STORE_DIRECTORY)


def of_paths(*paths: str) -> Topics:
    found = {EVERYTHING}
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
    """Files in one worktree's own git directory."""
    admin = location.git_dir[len(location.common_dir) + 1 :]
    return of_paths(*(beneath(admin, name) for name in names))


def of_head(location: Location) -> Topics:
    """Where HEAD points, and with that the configuration, which can depend on the branch."""
    return of_admin(location, "HEAD", "reftable", "commondir", "config.worktree")
