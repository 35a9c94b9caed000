"""Proposes the `ports` of a project's first `.worktree.yml`, from the files that it has.

A port is proposed only if a server of the project takes it from a variable. Leasing any other would
do nothing or, for the port of a shared database, would break the connection. Those that need the
user's attention become comments. Everything here does blocking I/O.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from worktreed.base.errors import Failure
from worktreed.base.paths import read_text
from worktreed.base.text import abbreviated_list, printable
from worktreed.lifecycle.compose_project import COMPOSE_FILES
from worktreed.provision.inventory import Inventory, is_sample
from worktreed.worktrees.port_config import MAX_PORT, MAX_PORT_COUNT
from worktreed.worktrees.port_names import name_problem, says_port
from worktreed.worktrees.yaml_file import MAX_BYTES, read_document

# Where two of these set a key, the earlier one counts.
_DOTENV_FILES = (
    ".env.development.local", ".env.local", ".env.development", ".env", ".env.example",
    ".env.sample", ".env.template",
)  # fmt: skip
_COMPOSE_FILES = (*COMPOSE_FILES, *(file.replace(".", ".override.") for file in COMPOSE_FILES))
_SOURCE_FILES = (
    "Procfile", "Procfile.dev", "Makefile", "justfile", "puma.rb", "runtime.exs", "dev.exs",
    *(
        f"{stem}.{extension}"
        for stem in ("vite.config", "webpack.config", "server", "index", "main", "app")
        for extension in ("js", "mjs", "ts", "mts", "py")
    ),
)  # fmt: skip
_MAX_FILES_OF_A_KIND, _MAX_COMMENTS, _MAX_LINE_LENGTH = 100, 10, 1000

_NAME, _NUMBER = r"([A-Za-z_]\w{0,99})", r"([1-9][0-9]{1,4})\b"
_DOTENV_LINE = re.compile(rf"\ufeff?\s*(?:export\s+)?{_NAME}\s*=\s*[\"']?([^\s\"'#]*)")
# These match a variable that is read with a default, in a shell, make, JavaScript, Python, Ruby or
# Elixir.
_DEFAULTS = [
    re.compile(pattern)
    for pattern in (
        rf"\$\{{{_NAME}:?[-=]{_NUMBER}",
        rf"^(?:export )?{_NAME}\s*\?=\s*{_NUMBER}",
        rf"\benv\.{_NAME}\)?\s*(?:\|\||\?\?)\s*[\"']?{_NUMBER}",
        rf"(?:environ\.get|getenv|ENV\.fetch|get_env)\([\"']{_NAME}[\"'](?:,|\) *(?:\{{|\|\||or))"
        rf"\s*[\"']?{_NUMBER}",
    )
]
_FIXED_IN_SCRIPT = re.compile(rf"(?:--port[= ]|\s-p ?|\bPORT=){_NUMBER}")
# These dev servers read PORT by themselves, and default to 3000.
_READS_PORT = re.compile(r"\b(next dev|nux[ti] dev|react-scripts start)\b")
# In Compose's short form, the host's port comes directly before the container's.
_PUBLISHED = re.compile(
    rf"(?:^|:)(?:\$\{{?{_NAME}(?::?-{_NUMBER}|:?\?[^}}]*)?\}}?|{_NUMBER})"
    r":(?:[0-9]+|\$\w+|\$\{[^}]*\})(?:/\w+)?$"
)
# A variable with such a name or value usually says where to find a server that all checkouts share.
_SERVICE_NAME = re.compile(
    r"(^|_)(DB|DATABASE|PG|POSTGRES|POSTGRESQL|MYSQL|MARIADB|MONGO|MONGODB|REDIS|VALKEY|MEMCACHED"
    r"|SMTP|IMAP|MAIL|EMAIL|AMQP|RABBITMQ|KAFKA|ELASTICSEARCH|LDAP|S?FTP|SSH|PROXY|STATSD)(_|PORT)"
)
_SERVICE_PORTS = {1025, 1433, 1521, 3306, 5432, 5672, 6379, 9092, 9200, 11211, 27017}
_FIRST_UNPRIVILEGED_PORT = 1024
_LOCAL_HOSTS = ("", "localhost", "127.0.0.1", "0.0.0.0", "::", "::1")


@dataclass(frozen=True, slots=True)
class _Found:
    """A port in one of the project's files. `name` is None if no variable can change it."""

    name: str | None
    port: int
    file: str


def propose_ports(files: Inventory) -> str:
    """Return the part of the config that declares ports, with its comments. It may be empty."""
    dotenvs = _read_dotenvs(files)
    published = [
        each for file in _named(files, *_COMPOSE_FILES) for each in _published(files, file, dotenvs)
    ]
    scripts = [each for file in _named(files, "package.json") for each in _in_scripts(files, file)]
    in_source = [
        each
        for file in _named(files, *_SOURCE_FILES)
        for line in _lines(files, file)
        for each in _defaults(line, file)
    ]
    found = [*published, *_in_dotenvs(dotenvs), *scripts, *in_source]
    found = [each for each in found if each.port <= MAX_PORT]
    chosen, comments = _choose([each for each in found if each.name])
    comments += (
        f"{each.file} has the fixed port {each.port}. To lease it, read it from a variable there."
        for each in found
        if each.name is None
    )
    for each in chosen:
        pattern = re.compile(rf"(localhost|127\.0\.0\.1):{each.port}\b")
        if keys := [key for env in dotenvs.values() for key in env if pattern.search(env[key][0])]:
            comments.append(
                f"Port {each.port} is also in {abbreviated_list(keys)}, where it will still lead "
                f"to the main checkout. Write ${{{each.name}}} there."
            )
    if not (chosen or comments):
        return ""
    lines = [
        "# The main checkout keeps these ports. Each worktree leases its own, in these variables.",
        *(f"# {_as_comment(comment)}" for comment in list(dict.fromkeys(comments))[:_MAX_COMMENTS]),
        "ports:",
        *(f"  {each.name}: {each.port}  # from {_as_comment(each.file)}" for each in chosen),
    ]
    return "\n".join(lines) + "\n"


def _as_comment(text: str) -> str:
    """Escape whatever YAML would take for the end of a line, or refuses in a file."""
    return "".join(each if each.isprintable() else "?" for each in printable(text))


def _choose(found: list[_Found]) -> tuple[list[_Found], list[str]]:
    """Keep the first port of each name, and the first name of each port."""
    chosen: dict[int, _Found] = {}
    comments = []
    for name in dict.fromkeys(each.name for each in found):
        first, *others = (each for each in found if each.name == name)
        # Files in folders that lie apart belong to different servers, which cannot share a lease.
        apart = (each for each in others if _lie_apart(first.file, each.file))
        if rival := next((each for each in apart if each.port != first.port), None):
            comments.append(
                f"{name} is {first.port} in {first.file} and {rival.port} in {rival.file}. To "
                "lease both, give each its own name."
            )
        elif name and not name_problem(name) and len(chosen) < MAX_PORT_COUNT:
            chosen.setdefault(first.port, first)
    return list(chosen.values()), comments


def _lie_apart(file: str, other: str) -> bool:
    one, two = (os.path.dirname(each) for each in (file, other))
    return os.path.commonpath([one, two]) not in (one, two)


def _named(files: Inventory, *names: str) -> list[str]:
    return [path for path in files.named(*names) if not is_sample(path)][:_MAX_FILES_OF_A_KIND]


def _text(files: Inventory, file: str) -> str:
    with contextlib.suppress(OSError):
        return read_text(f"{files.root}/{file}", MAX_BYTES) or ""
    return ""


def _lines(files: Inventory, file: str) -> list[str]:
    """Return the file's lines, without comments and minified code."""
    lines = (line for line in _text(files, file).splitlines() if len(line) < _MAX_LINE_LENGTH)
    return [line for line in lines if not line.lstrip().startswith(("#", "//"))]


# For each folder, this has each key's value and the file that sets it.
_Dotenvs = dict[str, dict[str, tuple[str, str]]]


def _read_dotenvs(files: Inventory) -> _Dotenvs:
    found: _Dotenvs = {}
    paths = _named(files, *_DOTENV_FILES)
    for file in sorted(
        paths, key=lambda path: (path.count("/"), _DOTENV_FILES.index(os.path.basename(path)))
    ):
        matches = filter(None, map(_DOTENV_LINE.match, _lines(files, file)))
        own = {match[1]: (match[2], file) for match in matches}
        folder = os.path.dirname(file)
        found[folder] = own | found.get(folder, {})
    return found


def _in_dotenvs(dotenvs: _Dotenvs) -> Iterator[_Found]:
    for env in dotenvs.values():
        for name, (value, file) in env.items():
            host, _file = env.get(name.removesuffix("PORT") + "HOST", ("", ""))
            is_local = name == "PORT" or host in _LOCAL_HOSTS
            if re.fullmatch(_NUMBER, value) and is_local and _is_own_server(name, int(value)):
                yield _Found(name, int(value), file)


def _is_own_server(name: str, port: int) -> bool:
    is_service = port in _SERVICE_PORTS or _SERVICE_NAME.search(name.upper())
    return says_port(name) and port >= _FIRST_UNPRIVILEGED_PORT and not is_service


def _defaults(line: str, file: str) -> Iterator[_Found]:
    for pattern in _DEFAULTS:
        for name, port in pattern.findall(line):
            if _is_own_server(name, int(port)):
                yield _Found(name, int(port), file)


def _in_scripts(files: Inventory, file: str) -> Iterator[_Found]:
    try:
        scripts = list(json.loads(_text(files, file).removeprefix("\ufeff"))["scripts"].values())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return
    for script in scripts:
        if not isinstance(script, str) or len(script) > _MAX_LINE_LENGTH:
            continue
        found = [*_defaults(script, file)]
        found += (_Found(None, int(port), file) for port in _FIXED_IN_SCRIPT.findall(script))
        yield from found or ([_Found("PORT", 3000, file)] if _READS_PORT.search(script) else [])


def _published(files: Inventory, file: str, dotenvs: _Dotenvs) -> Iterator[_Found]:
    """Yield the ports of the host that a Compose file publishes."""
    try:
        services = _child(read_document(f"{files.root}/{file}"), "services")
    except Failure:
        return
    env = dotenvs.get(os.path.dirname(file), {})
    for _name, service in services.value if isinstance(services, yaml.MappingNode) else ():
        ports = _child(service, "ports")
        for entry in ports.value if isinstance(ports, yaml.SequenceNode) else ():
            published = _child(entry, "published")
            text = f"{published.value}:1" if published else str(entry.value)
            if match := _PUBLISHED.search(text[:_MAX_LINE_LENGTH]):
                name, default, fixed = match.groups()
                port = env.get(name, ("", ""))[0] or default or fixed or ""
                if re.fullmatch(_NUMBER, port):
                    yield _Found(name, int(port), file)


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)
