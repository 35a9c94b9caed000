"""What the agents' sandboxes do to a checkout, as Claude Code 2.1.358 and Codex 0.177.3 do it."""

PLACEHOLDERS = [
    *".bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc".split(),
    *".vscode .zprofile .zshrc".split(),
    *(
        f".claude/{name}"
        for name in "agents commands hooks launch.json loop.md output-styles routines "
        "scheduled_tasks.json settings.json settings.local.json skills workflows".split()
    ),
]


def add_placeholders(folder):
    """The files as they look from outside the sandbox."""
    for name in PLACEHOLDERS:
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # It is read-only from the start, or a snapshot could take it for someone's work.
            (folder / name).touch(0o444)


def delete_placeholders(folder):
    for name in PLACEHOLDERS:
        if not (folder / name).stat().st_size:
            (folder / name).unlink()


def in_sandbox(box, repo, *args, read_only=(), covered=(), env=None):
    """Run worktreectl under bubblewrap, where it may write only in `repo` and TMPDIR."""
    mounts = [word for path in (repo, box.root / "tmp") for word in ("--bind", path, path)]
    mounts += [word for path in read_only for word in ("--ro-bind", path, path)]
    mounts += [word for path in covered for word in ("--ro-bind", "/dev/null", path)]
    ran = box.run(
        *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-pid", "--proc", "/proc"),
        *mounts,
        *("worktreectl", "--no-daemon", *args),
        cwd=repo,
        env={"SANDBOX_RUNTIME": "1", **(env or {})},
        check=False,
    )
    assert "Traceback" not in ran.stderr, ran.stderr
    assert "bwrap:" not in ran.stderr, ran.stderr
    return ran
