"""Prints a Markdown table of medians, and exits 1 if a target is missed."""

import argparse
import os
import platform
import sys

from bench import guard, lifecycle, precheck, provision, subscribe, verdict
from bench.rig import HEADER, running_rig

PARTS = {
    "precheck": precheck.measure,
    "verdict": verdict.measure,
    "guard": guard.measure,
    "subscribe": subscribe.measure,
    "provision": provision.measure,
    "lifecycle": lifecycle.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--files", type=int, nargs="+", default=[100, 10_000, 100_000])
    args = parser.parse_args()
    missed = False
    with running_rig() as rig:
        git = rig.run(rig.root, "git", "version").decode().strip()
        system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        print(f"{system}, Python {platform.python_version()}, {git}\n\n{HEADER}", flush=True)
        repos = {files: rig.repository(files) for files in args.files}
        for part in args.only or PARTS:
            for row in PARTS[part](rig, repos):
                print(row, flush=True)
                missed |= row.met is False
    sys.exit(missed)


main()
