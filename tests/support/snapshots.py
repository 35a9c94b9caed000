"""What a user can learn of the snapshots from the commands."""


def saved(box, path):
    """The newest saved content of a file, or None."""
    ran = box.ctl(box.root, "rescue", "show", path)
    return ran.stdout if ran.status == 0 else None


def lost(box, tree):
    return box.ctl(tree, "verdict").values("LOST_FILE")


def verdict_warnings(box, tree):
    return "\n".join(box.ctl(tree, "verdict").values("WARNING"))


def doctor_findings(box, tree):
    checks = box.ctl(tree, "doctor", "--json").json["checks"]
    return "\n".join(
        check["detail"]
        for check in checks
        if check["name"] in ("rescue", "guard") and check["status"] != "ok"
    )
