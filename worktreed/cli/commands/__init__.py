"""The commands of `worktreectl`: their arguments, and how their results are shown.

Every module in this folder has a tuple `COMMANDS` of `Command` declarations. The parser imports
all of the modules, so a new command needs no entry in any list. Without the daemon, a command
starts faster if its module is named after it, because only that module is then imported.
"""
