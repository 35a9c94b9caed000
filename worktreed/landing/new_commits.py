"""Writes the commits of a rebase, a squash or a merge, and signs them if the user's git signs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from worktreed.base.atomic_write import create_file
from worktreed.base.errors import operational_failure
from worktreed.base.tasks import finish_in_thread
from worktreed.git.config import Config
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, LONG_TIMEOUT_S, Git, failure_of, join_lines
from worktreed.git.scratch_objects import add_object, hash_name_of
from worktreed.landing.own_commits import Author, commit_encoding

_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# A dry run's commits are thrown away, so it also works for a user who has not told git their name.
_DRY_RUN_IDENTITY = b"worktreed <worktreed@localhost> 4102444800 +0000"


@dataclass(frozen=True, slots=True)
class NewCommit:
    """A commit to write. Without an author, the user is the author."""

    tree: str
    author: Author | None
    message: bytes
    # A merge commit has this parent too.
    second_parent: str | None = None


@dataclass(frozen=True, slots=True)
class CommitWriter:
    """Writes commits as the user would in the checkout at `location`. No ref changes."""

    git: Git
    config: Config
    location: Location
    scratch: str
    dry_run: bool

    async def write(self, parent: str, commits: Sequence[NewCommit]) -> str:
        """Write each commit on top of the one before it, and return the id of the last."""
        signs = self.config.is_true("commit.gpgSign")
        if commits and (self.dry_run or (not signs and all(each.author for each in commits))):
            return await self._write_together(parent, commits)
        for commit in commits:
            parent = await self._commit_tree(parent, commit, signs=signs)
        return parent

    async def _commit_tree(self, parent: str, commit: NewCommit, *, signs: bool) -> str:
        second = ("-p", commit.second_parent) if commit.second_parent else ()
        finished = await self.git.run(
            self.location, "commit-tree", "-S" if signs else "--no-gpg-sign", "-p", parent, *second,
            commit.tree, stdin=commit.message, env=commit.author.env if commit.author else {},
            ok=ANY_STATUS, timeout=LONG_TIMEOUT_S,
        )  # fmt: skip
        if finished.status == 0:
            return finished.text
        await self._committer()
        if signs:
            raise operational_failure(
                f"commit.gpgSign is set, and git could not sign: {finished.error_summary}",
                "unlock your key or add it to its agent, so that `git commit` asks for no "
                "passphrase, then try again",
            )
        raise failure_of(finished, "commit-tree", str(self.location))

    async def _write_together(self, parent: str, commits: Sequence[NewCommit]) -> str:
        """Write unsigned commits with one run of git, however many there are."""
        committer = _DRY_RUN_IDENTITY if self.dry_run else await self._committer()
        contents = {}
        for commit in commits:
            content = self._content(parent, commit, committer)
            parent = add_object({}, "commit", content, hash_name_of(parent))
            contents[parent] = content

        def write_files() -> None:
            for id, content in contents.items():
                create_file(f"{self.scratch}/{id}", content, mode=0o600, durable=False)

        await finish_in_thread(write_files)
        written = await self.git.run(
            Location(self.scratch, self.location.git_dir, self.location.common_dir),
            "hash-object", "-w", "-t", "commit", "--no-filters", "--stdin-paths",
            stdin=join_lines(contents),
        )  # fmt: skip
        return written.text.split()[-1]

    def _content(self, parent: str, commit: NewCommit, committer: bytes) -> bytes:
        parents = (f"parent {each}" for each in (parent, commit.second_parent) if each)
        lines = [line.encode() for line in (f"tree {commit.tree}", *parents)]
        author = commit.author.identity + b" " + commit.author.date if commit.author else committer
        lines += [b"author " + author, b"committer " + committer]
        if encoding := commit_encoding(self.config):
            return b"\n".join([*lines, b"encoding " + os.fsencode(encoding), b"", commit.message])
        # git takes a byte that is not UTF-8 for Latin-1, and converts it.
        text = b"\n".join([*lines, b"", commit.message]).decode(errors="surrogateescape")
        return _NOT_UTF8.sub(lambda found: chr(ord(found[0]) & 0xFF), text).encode()

    async def _committer(self) -> bytes:
        finished = await self.git.read(self.location, "var", "GIT_COMMITTER_IDENT", ok=(0, 128))
        if finished.status:
            cause = os.fsdecode(finished.stderr).strip().rpartition("\n")[2]
            raise operational_failure(
                f"git does not know whom to name as the committer: {cause}",
                "set user.name and user.email with `git config --global`, then try again",
            )
        return finished.stdout.removesuffix(b"\n")
