"""Keeps sixteen agents at work for ten minutes, or SOAK_AGENTS for SOAK_SECONDS."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.sandbox import write

AGENTS = int(os.environ.get("SOAK_AGENTS", 16))
SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
FILES = [f"src/{folder}/{name}" for folder in range(60) for name in range(20)]


def commit_files(box, repo):
    for name in FILES:
        write(repo / name, f"{name}\n")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "files")


def work(agents, seconds):
    end, failed = time.monotonic() + seconds, threading.Event()

    def keep_at_it(agent):
        try:
            agent.do_a_job()
            while time.monotonic() < end and not failed.is_set():
                agent.do_a_job()
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(len(agents)) as pool:
        list(pool.map(keep_at_it, agents))


def holdings(client, repo):
    client.warm(repo)
    status = client.call("daemon.settle")
    daemon = psutil.Process(status["pid"])
    kernel = (Path(f"/proc/{daemon.pid}/fdinfo", fd) for fd in os.listdir(f"/proc/{daemon.pid}/fd"))
    return {
        "descriptors": daemon.num_fds(),
        "watches": status["watches"],
        "kernel watches": sum(file.read_text().count("inotify wd:") for file in kernel),
        "children": len(daemon.children(recursive=True)),
        "megabytes": daemon.memory_info().rss >> 20,
    }
