"""Picks findings out of the output of `doctor --json`."""


def findings(ran, name):
    return [check for check in ran.json["checks"] if check["name"] == name]


def hook_warnings(ran):
    return [check["detail"] for check in findings(ran, "hooks") if check["status"] == "warn"]
