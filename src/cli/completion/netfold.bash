# Completion of netfold for bash. The program says what may come next, from its option tables.

_netfold() {
    local line=${COMP_LINE:0:COMP_POINT} words=() starts=() answer=() i piece

    # Bash splits star:hosts=4 at the colon and the equals sign, so the pieces are joined again.
    for ((i = 0; i <= COMP_CWORD; i++)); do
        if [[ $i == 0 || $line == [[:space:]]* ]]; then
            words+=("")
            starts+=("$i")
            line=${line#"${line%%[![:space:]]*}"}
        fi
        piece=${COMP_WORDS[i]}
        ((i < COMP_CWORD)) || piece=$line
        words[${#words[@]} - 1]+=$piece
        line=${line:${#piece}}
    done
    mapfile -t answer < <("${words[0]/#\~/$HOME}" completion --next -- "${words[@]:1}" 2>/dev/null)

    COMPREPLY=()
    case ${answer[0]-} in
    words)
        for piece in "${answer[@]:1}"; do
            COMPREPLY+=("${piece%%:*}")
        done
        ;;
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    command\ *)
        i=${starts[${answer[0]#command }]}
        if declare -F _command_offset >/dev/null; then # It comes with the package bash-completion.
            _command_offset "$i"
        elif [[ $i == "$COMP_CWORD" && $2 != */* ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$2")
        else
            compopt -o default
        fi
        ;;
    esac
}

complete -F _netfold netfold
