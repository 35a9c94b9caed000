"""Declares `shell-init`, which prints a shell function `wcd` that changes to a worktree.

These scripts treat a worktree's id only as data, and never expand or evaluate it.

`wcd` runs `switch` twice. The first run finds or creates the worktree and prints its path. The
second, after the change of directory, starts tmux or the command, which need the shell's stdout.
"""

from worktreed.cli.command import Command, Group

# The dot keeps the shell from stripping a line break at the end of a path, along with the line
# break that ends the output. Output that is no path is the text of --help.
_WCD = """\
wcd() {
    local target tmux= no_daemon=
    target=$(command worktreectl switch --wcd "$@" && echo .) || return
    if [[ $target != /* ]]; then
        printf %s "${target%.}"
        return
    fi
    target=${target%??}
    cd -- "$target" || return
    while (($#)) && [[ $1 != -- ]]; do
        case $1 in --tmux) tmux=$1 ;; --no-daemon) no_daemon=$1 ;; esac
        shift
    done
    if [[ -n $tmux ]] || (($# > 1)); then
        command worktreectl switch $tmux $no_daemon "$target" "$@"
    fi
}
"""
_SCRIPTS = {
    "bash": _WCD
    + """\
_wcd() {
    local id quoted word=${COMP_WORDS[COMP_CWORD]}
    COMPREPLY=()
    for id in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $id == -c || $id == --create || $id == --tmux ]] || return 0
    done
    while IFS= read -r id; do
        printf -v quoted %q "$id"
        if [[ $quoted == "$word"* || $id == "$word"* ]]; then
            COMPREPLY+=("$quoted")
        fi
    done < <(command worktreectl ids 2>/dev/null)
}
complete -F _wcd wcd
""",
    "zsh": _WCD
    + """\
_wcd() {
    local word
    for word in "${(@)words[2,CURRENT-1]}"; do
        [[ $word == (-c|--create|--tmux) ]] || return
    done
    compadd -- ${(f)"$(command worktreectl ids 2>/dev/null)"}
}
if ((${+functions[compdef]})); then compdef _wcd wcd; fi
""",
    "fish": """\
function wcd --description 'Go to a worktree, or start a task in a new one'
    set -l lines (command worktreectl switch --wcd $argv); or return
    if not string match --quiet -- '/*' $lines[1]
        printf '%s\\n' $lines
        return 0
    end
    set -l target (string join \\n -- $lines | string collect)
    cd $target; or return
    set -l options
    while set -q argv[1]; and test "$argv[1]" != --
        contains -- $argv[1] --tmux --no-daemon; and set -a options $argv[1]
        set -e argv[1]
    end
    if contains -- --tmux $options; or set -q argv[2]
        command worktreectl switch $options $target $argv
    end
end
complete --command wcd --no-files --arguments '(command worktreectl ids 2>/dev/null)'
""",
}


COMMANDS = (
    Command(
        name="shell-init",
        summary="print the function `wcd`, with completion, for your shell's start-up file",
        group=Group.SET_UP,
        position=40,
        example="shell-init zsh",
        arguments=lambda parser: parser.add_argument("shell", choices=_SCRIPTS),
        text=lambda args, _build_parser: _SCRIPTS[args.shell],
    ),
)
