"""Compiles the native client while the package is built, and installs it as `worktreectl`.

The Python client is always installed, as `worktreectl-python`. If there is no C compiler, or if it
fails, the Python client is installed as `worktreectl` too, and the wheel suits every platform.
"""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A static program starts sooner, but macOS and some Linux systems have no static C library.
_WAYS_TO_LINK = (["-fPIE", "-static-pie"], [])
_TIMEOUT_S = 300
_PROBE_STATUS = 42


class NativeClientHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="worktreed-build-")
        client, program = Path(self.root, "client"), Path(self._scratch.name, "worktreectl")
        try:
            _build(sorted(client.glob("native/*.c")), program)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            said = os.fsdecode(getattr(error, "stderr", None) or b"")
            self.app.display_warning(
                f"The native client was not built, so the Python client will serve: {error}\n{said}"
            )
            program.unlink(missing_ok=True)
            shutil.copy(client / "bin/worktreectl", program)
        else:
            # The program does not link to Python, so the wheel suits every version of it.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            if platform.startswith("macosx"):
                platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["shared_scripts"][str(program)] = "worktreectl"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _build(sources: list[Path], program: Path) -> None:
    """Compile the program and see that it runs, or raise the error of the last attempt."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
    for linking in _WAYS_TO_LINK:
        argv = [*compiler, "-std=c11", "-O2", *linking, *flags, "-o", program, *sources]
        try:
            subprocess.run(argv, check=True, capture_output=True, timeout=_TIMEOUT_S)
            return _check_handover(program)
        except (OSError, subprocess.SubprocessError):
            if linking is _WAYS_TO_LINK[-1]:
                raise
    return None


def _check_handover(program: Path) -> None:
    """Raise an error unless the program execs a stand-in for the Python client."""
    stand_in = program.with_name("worktreectl-python")
    stand_in.write_text(f"#!/bin/sh\nexit {_PROBE_STATUS}\n")
    stand_in.chmod(0o755)
    ran = subprocess.run([program, "--no-daemon"], capture_output=True, timeout=_TIMEOUT_S)
    if ran.returncode != _PROBE_STATUS:
        raise subprocess.CalledProcessError(ran.returncode, ran.args, stderr=ran.stderr)
