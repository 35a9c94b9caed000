"""Declares `shell-init`, which prints a shell function `wcd` that changes to a worktree.

These scripts treat a worktree's id only as data, and never expand or evaluate it.
"""

from worktreed.cli.command import Command, Group

# The dot keeps the shell from stripping a line break at the end of a path, along with the line
# break that ends the output.
_WCD = """\
wcd() {
    local target
    target=$(command worktreectl path --allow-prefix ${1+--} "$@" && echo .) &&
        cd -- "${target%??}"
}
"""
_SCRIPTS = {
    "bash": _WCD
    + """\
_wcd() {
    local id quoted
    COMPREPLY=()
    ((COMP_CWORD == 1)) || return 0
    while IFS= read -r id; do
        printf -v quoted %q "$id"
        if [[ $quoted == "${COMP_WORDS[1]}"* || $id == "${COMP_WORDS[1]}"* ]]; then
            COMPREPLY+=("$quoted")
        fi
    done < <(command worktreectl ids 2>/dev/null)
}
complete -F _wcd wcd
""",
    "zsh": _WCD
    + """\
_wcd() {
    ((CURRENT == 2)) && compadd -- ${(f)"$(command worktreectl ids 2>/dev/null)"}
}
if ((${+functions[compdef]})); then compdef _wcd wcd; fi
""",
    "fish": """\
function wcd --description 'Go to a worktree, or to the main checkout'
    set -q argv[1]; and set argv -- $argv
    set -l lines (command worktreectl path --allow-prefix $argv); or return
    cd (string join \\n -- $lines | string collect)
end
complete --command wcd --no-files --arguments '(command worktreectl ids 2>/dev/null)'
""",
}


COMMANDS = (
    Command(
        name="shell-init",
        summary="print a `wcd ID` function with completion, for your shell's start-up file",
        group=Group.SET_UP,
        position=40,
        example="shell-init zsh",
        arguments=lambda parser: parser.add_argument("shell", choices=_SCRIPTS),
        text=lambda args, _build_parser: _SCRIPTS[args.shell],
    ),
)
