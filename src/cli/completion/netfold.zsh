#compdef netfold
# Completion of netfold for zsh. The program says what may come next, from its option tables.

_netfold() {
    local program=${${(Q)words[1]}/#\~/$HOME}
    local -a answer=("${(@f)$($program completion --next -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
    local -a candidates=("${(@)answer[2,-1]}")

    [[ $PREFIX == --*=* && $answer[1] != command* ]] && compset -P 1 '*='
    case $answer[1] in
    words) _describe netfold candidates ;;
    files) _files ;;
    directories) _files -/ ;;
    command\ *)
        local -i before=${answer[1]#command }
        shift $before words
        ((CURRENT -= before))
        _normal
        ;;
    *) return 1 ;;
    esac
}

# The file is either loaded from $fpath, as the function's body, or sourced.
if [[ $funcstack[1] == _netfold ]]; then
    _netfold "$@"
else
    compdef _netfold netfold
fi
