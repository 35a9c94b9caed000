"""Prints a Markdown table, and exits 1 if a target is missed."""

import argparse
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from bench.parts import PARTS
from bench.rig import Rig
from bench.table import HEADER
from bench.turns import hand_over, wait_for_turn


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--files", type=int, nargs="+", default=[100, 10_000, 100_000])
    parser.add_argument("--no-linux", action="store_true", help="leave out Linux's source tree")
    parser.add_argument("--keep", type=Path, help="keep the repositories here, for the next run")
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    args = parser.parse_args()
    if missing := [name for name in ("hyperfine", "watchman") if not shutil.which(name)]:
        sys.exit(f"the benchmark needs {' and '.join(missing)}, which Debian has")
    missed = False
    wait_for_turn()
    with tempfile.TemporaryDirectory(prefix="wt-bench-") as root:
        rig = Rig(Path(root).resolve(), Path(args.keep or root).resolve())
        git = rig.run(rig.root, "git", "version").decode().strip()
        watchman = rig.run(rig.root, "watchman", "--version").decode().strip()
        system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        if not args.json:
            print(f"{system}, Python {platform.python_version()}, {git}, watchman {watchman}")
        for part in args.only:
            if not args.json:
                print(f"\n### {part}\n\n{HEADER}", flush=True)
            for row in PARTS[part](rig, args.files, not args.no_linux):
                print(json.dumps(row.as_json()) if args.json else row, flush=True)
                missed |= row.met is False
                hand_over()
    sys.exit(missed)


main()
