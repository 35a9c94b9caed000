"""Works out from Gemini CLI's own files whether it trusts a folder. Elsewhere it runs no hook."""

import os

from worktreed.agents.catalog import HOOKS_BY_AGENT
from worktreed.base.paths import is_within, read_text
from worktreed.install import settings_file
from worktreed.install.hook_sources import Source, last_setting


def trusts_folder(directory: str, sources: list[Source]) -> bool:
    override = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if override == "false" or os.environ.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    # A project's settings count only once it is trusted, so they have no say here.
    user_sources = [source for source in sources if source.scope == "user"]
    asks_for_trust, _ = last_setting(user_sources, "security", "folderTrust", "enabled")
    if override == "true" or asks_for_trust is False:
        return True
    path = (
        os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        or f"{HOOKS_BY_AGENT['gemini'].settings_folder(os.environ)}/trustedFolders.json"
    )
    rules = settings_file.parse(path, read_text(path))
    # Of the rules that cover the directory, the one with the longest path decides.
    for rule in sorted((rule for rule in rules if rule.isprintable()), key=len, reverse=True):
        folder = os.path.dirname(rule) if rules[rule] == "TRUST_PARENT" else rule
        if is_within(os.path.realpath(directory), os.path.realpath(folder)):
            return rules[rule] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
