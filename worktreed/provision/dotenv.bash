# Prints the commands with which an .envrc loads the .env file of the current folder.
# `worktreectl setup` puts this script in the git directory, and overwrites any change to it.
#
# A program's own loader never replaces a variable that is already set. So a key is exported only if
# every loader would arrive at the same value, and the other keys are left to the program. With the
# argument `left-out`, the script prints each of those keys and the reason, separated by NULs.
#
# This is a script so that direnv can run it at each load, whether or not worktreed is on PATH. It
# needs only bash 3.2, which has no associative arrays: `value_KEY` holds the value of KEY.

exported=$'\n'$(export -p)
LC_ALL=C
shopt -s nullglob

blank=$'[ \t]'
assignment="^$blank*(export$blank+)?([A-Za-z0-9_.-]+)$blank*([=:])$blank*(.*)\$"
comment="($blank*|$blank+#[^"$'\n'"]*)\$"
unquoted="^([^\$#'\"\`]([^\$#]*[^\$# "$'\t'"])?)$comment"
single_quoted="^'([^']*)'$comment"
double_quoted='^"(([^"$\\]|\\n)*)"'$comment
# Some loaders also strip control characters and Unicode's spaces, given here in UTF-8.
other_space=$'([[:cntrl:]]|\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]'
other_space+=$'|\xe2\x81\x9f|\xe3\x80\x80|\xef\xbb\xbf)'
other_space_at_an_end="^$other_space|$other_space\$"
identifier='^[A-Za-z_][A-Za-z0-9_]*$'
keys=()

# Sets `lines` to the lines of a file, whatever their endings.
read_lines() {
    local line text
    text=$(<"$1")
    text=${text#$'\xef\xbb\xbf'}
    lines=()
    while IFS= read -r line; do
        line=${line%$'\r'}
        while [[ $line == *$'\r'* ]]; do
            lines+=("${line%%$'\r'*}")
            line=${line#*$'\r'}
        done
        lines+=("$line")
    done <<<"$text"
}

# If `text` opens a quote that a later line closes, adds those lines to it and advances `index`.
join_quoted_lines() {
    local quote=${text:0:1} joined=$text last=$index
    local closes='^([^\\'$quote']|\\.)*'$quote
    [[ $quote == [\"\'\`] && ! ${text:1} =~ $closes ]] || return
    while ((++last < ${#lines[@]})); do
        joined+=$'\n'${lines[last]}
        if [[ ${lines[last]} =~ $closes ]]; then
            text=$joined index=$last
            return
        fi
    done
}

# Sets `value` from `text`. Fails if loaders disagree, as they do about `$`, `#` and escapes.
parse_value() {
    if [[ -z $text ]]; then
        value=
    elif [[ $text =~ $single_quoted ]]; then
        value=${BASH_REMATCH[1]}
        [[ $value != *'${'* && $value != *'\\'* && $value != *'\' ]]
    elif [[ $text =~ $double_quoted ]]; then
        value=${BASH_REMATCH[1]}
        value=${value//\\n/$'\n'}
    elif [[ $text =~ $unquoted ]]; then
        value=${BASH_REMATCH[1]}
        [[ ! $value =~ $other_space_at_an_end ]]
    else
        false
    fi
}

read_dotenv() {
    local index key separator first_line text value reason seen
    read_lines .env
    # No loader reads UTF-16, but bash would, because it drops the NULs.
    [[ ${lines[0]} == $'\xff\xfe'* || ${lines[0]} == $'\xfe\xff'* ]] && return
    for ((index = 0; index < ${#lines[@]}; index++)); do
        [[ ${lines[index]} =~ $assignment ]] || continue
        key=${BASH_REMATCH[2]} separator=${BASH_REMATCH[3]} text=${BASH_REMATCH[4]} reason=
        first_line=$text
        join_quoted_lines
        # dotenvx decrypts a value that starts with `encrypted:`.
        if [[ $separator != = ]] || ! parse_value || [[ $value == encrypted:* ]]; then
            reason="loaders differ on the value"
        fi
        if [[ ! $key =~ $identifier ]]; then
            keys+=("$key")
            continue
        fi
        case $key in
        UID | EUID | PPID | GROUPS | RANDOM | SECONDS | LINENO | SHELLOPTS | IFS | BASH*)
            reason="the shell reserves the name"
            ;;
        esac
        seen=value_$key
        [[ -n ${!seen+set} ]] || keys+=("$key")
        # Only the key, which is an identifier, is evaluated as code.
        eval "value_$key=\$value text_$key=\$first_line reason_$key=\$reason"
    done
}

# Leaves out the keys that a file also sets. With `differently`, only if it has other text for them.
yield_to() {
    local file=$1 line key ours text
    [[ -f $file && ! $file -ef .env ]] || return
    case ${file##*/} in
    *[._-]example* | *[._-]sample* | *[._-]template* | *.tmpl | *.tpl | *.dist | *.schema) return ;;
    *.bak | *.backup | *.old | *.orig | *.sw? | *~) return ;;
    esac
    watched+=("$file")
    read_lines "$file"
    for line in "${lines[@]}"; do
        [[ $line =~ $assignment ]] || continue
        key=${BASH_REMATCH[2]} text=${BASH_REMATCH[4]} ours=text_${BASH_REMATCH[2]}
        [[ $key =~ $identifier ]] || continue
        [[ $2 == differently && ${!ours} == "$text" ]] || printf -v "reason_$key" %s "also in $file"
    done
    # A test runner sets these only if they are unset, and a loader then chooses its files by them.
    if [[ $file != */.env ]]; then
        for key in NODE_ENV APP_ENV RAILS_ENV RACK_ENV; do
            printf -v "reason_$key" %s "it chooses among the .env files"
        done
    fi
}

# A program that is started here may belong to a project in a subfolder, with files of its own.
yield_to_subfolders() {
    local folder file
    for folder in "$1"*/; do
        [[ -L ${folder%/} || -e $folder.git || /$folder == */node_modules/ ]] && continue
        for file in "$folder".env "$folder".env[._-]*; do
            yield_to "$file" differently
        done
        [[ -n $1 ]] || yield_to_subfolders "$folder"
    done
}

# A loader may also search upward, as far as the root of the checkout.
yield_to_parents() {
    local folder= file
    until [[ -e $folder.git || ${folder:-.} -ef / ]]; do
        folder+=../
        for file in "$folder".env[._-]*; do
            yield_to "$file" differently
        done
    done
}

# direnv can watch a file that does not exist yet, but not a pattern.
watched=(.env .env.local .env.test .env.development)
if [[ -f .env ]]; then
    read_dotenv
    yield_to_subfolders ""
    yield_to_parents
    for file in .env[._-]*; do
        yield_to "$file"
    done
fi

[[ $1 == left-out ]] || printf 'watch_file %q\n' "${watched[@]}"
for key in "${keys[@]}"; do
    reason="not a valid name in a shell"
    if [[ $key =~ $identifier ]]; then
        reason=reason_$key value=value_$key
        reason=${!reason}
    fi
    if [[ $1 == left-out ]]; then
        [[ -z $reason ]] || printf '%s\0' "$key" "$reason"
    elif [[ -z $reason && $exported != *$'\n'"declare -x $key="* ]]; then
        printf 'export %s=%q\n' "$key" "${!value}"
    fi
done
