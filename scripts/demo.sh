#!/usr/bin/env bash
# Shows 8 hosts summing 32 MiB, with an aggregator and without.
set -euo pipefail
cd "$(dirname "$0")/.."

netfold=build/bin/netfold
launch=("$netfold" lab "star:hosts=8,rate=500Mbit")
if why=$("${launch[@]}" --aggs 0 -- true 2>&1); then
    printf '\n8 hosts, emulated on this machine with 500 Mbit/s links, sum 32 MiB of float32.\n'
else
    printf '\n%s\nSo 8 ranks sum 32 MiB of float32 on loopback. No link limits them there,\n' "$why"
    printf 'so this shows that netfold works, and not what it saves.\n'
    launch=("$netfold" run -n 8)
fi

# Usage: show AGGREGATORS TITLE. Leaves the time in place, in microseconds, in $time.
show() {
    local table
    printf '\n%s\n' "$2"
    table=$("${launch[@]}" --aggs "$1" -- "$netfold" bench allreduce -b 32M -e 32M -n 3 -w 0)
    echo "$table"
    time=$(awk '!/^#/ { print $10 }' <<<"$table")
}

show 0 "Without an aggregator, the ranks fold among themselves:"
without=$time
show 1 "With an aggregator, each link carries the vector once:"
awk -v a="$without" -v b="$time" \
    'BEGIN { printf "\n%.0f ms without, %.0f ms with: %.2f times the speed.\n", a / 1e3, b / 1e3, a / b }'
