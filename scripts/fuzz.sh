#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS [TARGET...]
# Fuzzes each target for that long, and keeps the inputs that reach something new.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
export corpora=$PWD/tests/fuzz/corpus build=$PWD/build/fuzz seconds
# A machine's own configuration may prefer curves that make each handshake many times as slow.
export OPENSSL_CONF=/dev/null

fuzz() {
    local FUZZ=$1 folder
    export FUZZ
    folder=$(mktemp -d -p /dev/shm)
    cd "$folder"
    mkdir found kept
    tar -xf "$corpora/$FUZZ.tar.xz" -C found
    # A model may ask for gigabytes, which only takes time. The corpus's test sets this too.
    [[ $FUZZ != model ]] || export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=32
    local fuzzer=(setarch -R "$build/tests/fuzzer" -max_len=4096 -close_fd_mask=3 -timeout=60
        -artifact_prefix="$build/$FUZZ-") status=0
    # Without counters, an input stays only for an edge of its own.
    {
        "${fuzzer[@]}" -max_total_time="$seconds" found &&
            "${fuzzer[@]}" -merge=1 -use_counters=0 kept found &&
            tar -cJf "$corpora/$FUZZ.tar.xz" -C kept --sort=name --mtime=@0 --owner=0 --group=0 \
                --numeric-owner .
    } 2>"$build/$FUZZ.log" || status=1
    rm -r "$folder"
    echo "$FUZZ: $(grep -m 1 -E '^Done|^SUMMARY' "$build/$FUZZ.log")"
    return "$status"
}
export -f fuzz

cmake --preset fuzz >/dev/null
cmake --build "$build" -t fuzzer -j "$(nproc)" >/dev/null
(($# > 0)) || mapfile -t targets < <(basename -s .tar.xz "$corpora"/*)
# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\n' "$@" "${targets[@]}" | xargs -n 1 -P "$(nproc)" bash -ec 'fuzz "$0"'
