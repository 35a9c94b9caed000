"""Decides which variables a repository may name as ports.

A port's name becomes a variable of every program in a worktree, with no approval. Its value is only
a number, but a number is also a relative path: with `PATH: 3000`, programs would be looked for in a
folder that the repository can supply. So names that shells, loaders and tools obey are refused.
"""

import re

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
# These belong to worktreed, git, direnv, bash and the dynamic loader, whatever follows the prefix.
_ALWAYS_RESERVED = re.compile(r"_*(WORKTREE(D|CTL)?|GIT|DIRENV|BASH|LD|DYLD)_.*")
# This matches PORT, API_PORT, PORT_2 and PGPORT, but not REPORT or TRANSPORT.
_SAYS_PORT = re.compile(r"(.*(?<!RE|IM|EX)(?<!SUP)(?<!TRANS)(?<!VIEW)(?<!PASS))PORT(_?[0-9]+)?")
_RESERVED_NAMES = """
    _ ENV IFS PWD OLDPWD SHLVL PS[0-4] PROMPT.* USER LOGNAME HOSTNAME HOSTALIASES E?UID GID PPID
    RANDOM SECONDS LINENO OPTIND GLOBIGNORE POSIXLY_CORRECT HIST.* TMOUT TERM.* TMUX.* DISPLAY
    COLUMNS LINES LANG LANGUAGE TZ TMP TEMP VISUAL BROWSER LESS.* CI DEBUG CC CXX CPP FC AR AS LD NM
    RANLIB STRIP MAKE MAKEFILES BASH.* PYTHON.* PERL.* RUBY.* RUST.* VIM.* EXINIT NODE_.* VIRTUAL_.*
    GO(ENV|BIN|WORK|OS|ARCH|MOD.*|PRIVATE|SUMDB|NOSUMDB|INSECURE|DEBUG|TOOLCHAIN|AUTH|VCS|EXPERIMENT)
"""
_RESERVED_PREFIXES = """
    LC XDG SSH SSL OPENSSL SUDO GLIBC MALLOC GCONV GTK GIO QT DBUS NPM PNPM YARN BUN DENO COREPACK
    NVM PIP UV POETRY CONDA PYTEST CARGO CGO GEM BUNDLE BUNDLER JAVA JDK DOTNET CORECLR LUA PHP R
    CMAKE NIX MISE ASDF DOCKER COMPOSE BUILDKIT CLAUDE CODEX GEMINI COPILOT CURSOR ANTHROPIC OPENAI
    GH GLAB HUSKY
"""
_RESERVED_SUFFIXES = """
    PATHS? HOME DIRS? ROOT PREFIX FILE CONFIG CONF _ENV _RC [A-Z]{2}RC OPTS? OPTIONS FLAGS ARGS
    COMMAND CMD SHELL EDITOR PAGER ASKPASS WRAPPER PRELOAD STARTUP PROFILE _PROXY _BUNDLE _CERTS?
    _BIN _BINARY _EXEC _EXECUTABLE _LIBS? _CACHE CACHEPROG GOPROXY _HOOKS?
"""
_RESERVED = re.compile(
    "|".join(
        [
            *_RESERVED_NAMES.split(),
            *(f"{prefix}_.*" for prefix in _RESERVED_PREFIXES.split()),
            *(f".*{suffix}" for suffix in _RESERVED_SUFFIXES.split()),
        ]
    )
)


def says_port(name: str) -> bool:
    """Return whether the name ends in PORT, as a word or as in PGPORT."""
    return bool(_SAYS_PORT.fullmatch(name.upper()))


def name_problem(name: str) -> tuple[str, str] | None:
    """Return why a port cannot have this name and what to do instead, or None if it can."""
    if not _VARIABLE_NAME.fullmatch(name):
        hint = "use up to 100 letters, digits and `_`, with no digit first, such as API_PORT"
        return f"{name[:80]!r} is not a variable name", hint
    # Case is ignored, because zsh ties `path` to PATH, and npm and curl read lowercase names.
    upper = name.upper()
    if _ALWAYS_RESERVED.fullmatch(upper) or (not says_port(upper) and _RESERVED.fullmatch(upper)):
        return (
            f"{name} would change how programs run, so a repository may not set it",
            "name the port after its server, such as WEB_PORT",
        )
    return None
