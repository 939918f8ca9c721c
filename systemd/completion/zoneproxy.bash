# shellcheck shell=bash
# Commands and flags come from the program's own help, so they are never out of date.
_zoneproxy() {
    local program=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[1]}") choices subcommands
    subcommands=$("$program" --help | awk -v group="${command[0]}" '$1 == group && /^  [a-z]+ [a-z]/ { print $2 }')
    [[ -z $subcommands ]] || command+=("${COMP_WORDS[2]:-}")
    if ((COMP_CWORD == 1)); then
        choices=$("$program" --help | awk '/^  [a-z]/ { print $1 }' | uniq)
    elif [[ -n $subcommands ]] && ((COMP_CWORD == 2)); then
        choices=$subcommands
    elif [[ $word == -* ]]; then
        choices=$("$program" "${command[@]}" --help 2>/dev/null | grep -o -- ' --[a-z-]*' | sort -u)
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices:-}" -- "$word")
}
complete -o default -F _zoneproxy zoneproxy kubectl-zoneshift
