import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.macos import NATIVE_CLIENT_ARGUMENTS
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import IS_PORTABLE

SOURCES = sorted((Path(__file__).parents[2] / "client/native").glob("*.c"))
STRICT = "-std=c11 -O2 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wformat=2 -Werror".split()
# Without a fixed address, gcc 12's sanitizer can crash at start on a kernel that randomises many
# bits of it.
SANITIZED = "-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-pie -no-pie".split()


@pytest.fixture(scope="session")
def compile_sanitized(tmp_path_factory):
    def compile_sanitized(*arguments):
        if not shutil.which("cc"):
            pytest.skip("there is no C compiler")
        program = tmp_path_factory.mktemp("native") / "worktreectl"
        argv = ["cc", *STRICT, *SANITIZED, "-o", program, *arguments]
        env = {"PATH": f"{Path(shutil.which('cc')).parent}:/usr/bin:/bin"}
        built = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
        assert built.returncode == 0, built.stderr
        return program

    return compile_sanitized


@pytest.fixture(scope="session")
def sanitized_client(compile_sanitized):
    """In `make test-portable`, this is the client's branch for macOS."""
    branch = NATIVE_CLIENT_ARGUMENTS if IS_PORTABLE else ()
    return compile_sanitized(f"-DTIMEOUT_MS={DEADLINE_S * 1000}", *branch, *SOURCES)
