"""Works out which project on a forge each remote is, and which remote has the pull requests.

Only git's configuration is read, so nothing here uses the network.
"""

import re
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.config import Config
from worktreed.worktrees import settings
from worktreed.worktrees.bases import Bases
from worktreed.worktrees.pull_request_names import Project, RequestName

_HOST = r"(?:[^/@]*@)?(?P<host>\w[\w.-]*)"
_PATH = r"/*(?P<path>[\w.~-]+(?:/[\w.~-]+?)+)(?:\.git)?/*"
_URL = re.compile(rf"(?:https?|git|ssh|git\+ssh)://{_HOST}(?::[0-9]*)?/{_PATH}")
_SCP_LIKE = re.compile(rf"{_HOST}:(?!//){_PATH}")
# These forges take ssh on the port of https under a second name.
_SECOND_NAMES = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


@dataclass(frozen=True, slots=True)
class RemoteAddress:
    """A remote's URL, split around the path of its project."""

    project: Project
    before_path: str
    after_path: str

    @property
    def uses_ssh(self) -> bool:
        return not self.before_path.startswith(("http://", "https://", "git://"))

    def url_of(self, path: str) -> str:
        """Return the URL by which the same protocol reaches another project on this host."""
        # A password in the remote's URL must not be copied to where it would be printed.
        return re.sub(r"^(https?://)[^/]*@", r"\1", self.before_path) + path + self.after_path


def usual_host_name(host: str) -> str:
    host = host.lower().removeprefix("www.")
    return _SECOND_NAMES.get(host, host)


def address_of(config: Config, remote: str) -> RemoteAddress | None:
    """Return the address of a remote, given by name or URL, or None if it is on no forge."""
    written = next(iter(config.get_all(f"remote.{remote}.url")), remote)
    # A rewrite may expand a short form such as `gh:owner/name`, or lead to a mirror. So the URL as
    # it was written wins if it names a real host.
    addresses = [each for each in map(_parse, (written, _rewritten(config, written))) if each]
    with_real_host = (each for each in addresses if "." in each.project.host)
    return next(with_real_host, addresses[-1] if addresses else None)


def _parse(url: str) -> RemoteAddress | None:
    if not (match := _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)):
        return None
    project = Project(usual_host_name(match["host"]), match["path"].lower())
    return RemoteAddress(project, url[: match.start("path")], url[match.end("path") :])


def _rewritten(config: Config, url: str) -> str:
    """Apply `url.<base>.insteadOf` as git does, where the longest match wins."""
    rules = [
        (len(prefix), base)
        for base in config.subsections("url", "insteadof")
        for prefix in config.get_all(f"url.{base}.insteadOf")
        if url.startswith(prefix)
    ]
    length, base = max(rules, default=(0, ""))
    return base + url[length:]


def request_remote(bases: Bases) -> str | None:
    """Return the remote that pull requests are made against, or None if there is no remote.

    Without our own setting, the choice is that of `gh` and `glab`.
    """
    if configured := settings.PULL_REQUEST_REMOTE.read(bases.config):
        if configured not in bases.remotes:
            key = settings.PULL_REQUEST_REMOTE.key
            raise operational_failure(
                f"{key} is set to '{configured}', which is not a remote",
                f"`git config --show-origin {key}` shows where it is set",
            )
        return configured
    for remote in bases.remotes:
        marks = (bases.config.get(f"remote.{remote}.{each}-resolved") for each in ("gh", "glab"))
        if any(mark and mark.startswith("base") for mark in marks):
            return remote
    return "upstream" if "upstream" in bases.remotes else next(iter(bases.remotes), None)


def remote_for(bases: Bases, name: RequestName) -> str:
    """Return the remote that has the named request, or raise NOT_FOUND if there is none."""
    if (usual := request_remote(bases)) is None:
        raise Failure(
            Code.NOT_FOUND,
            f"{name} cannot be found, because this repository has no remote",
            "add the project's remote: git remote add origin URL",
        )
    if name.project is None:
        return usual
    addresses = {each: address_of(bases.config, each) for each in (usual, *bases.remotes)}
    same_path = {r: a for r, a in addresses.items() if a and a.project.path == name.project.path}
    for remote, address in same_path.items():
        if address.project.host == name.project.host:
            return remote
    for remote, address in same_path.items():
        # People with two accounts give a host a second name in ssh's configuration, such as `work`
        # or `github.com-work`.
        host = address.project.host
        if address.uses_ssh and ("." not in host or name.project.host in host):
            return remote
    known = [str(address.project) if address else each for each, address in addresses.items()]
    raise Failure(
        Code.NOT_FOUND,
        f"that pull request belongs to {name.project}, which is not among this repository's "
        f"remotes ({abbreviated_list(known)})",
        "run the command in a clone of that project, or add it: "
        f"git remote add NAME {shell_word(f'https://{name.project}.git')}",
    )
