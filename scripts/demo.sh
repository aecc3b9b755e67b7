#!/usr/bin/env bash
# Shows what 8 hosts gain over a ring allreduce, on synthetic values that compress like gradients.
set -euo pipefail
cd "$(dirname "$0")/.."

netfold=${NETFOLD_BUILD:-build}/bin/netfold
unset "${!NETFOLD_@}" # The figures are those of the default settings.

data=$(mktemp)
trap 'rm -f "$data"' EXIT
python3 bench/gradients/synthetic.py "$data" 8 8

launch=("$netfold" lab "star:hosts=8,rate=300Mbit")
if why=$("${launch[@]}" --aggs 0 -- true 2>&1); then
    printf '\n8 hosts, emulated on this machine with 300 Mbit/s links, sum 8 MiB of float32.\n'
else
    printf '\n%s\nSo 8 ranks sum 8 MiB of float32 on loopback. No link limits them there,\n' "$why"
    printf 'so this shows that netfold works, and not what it saves.\n'
    launch=("$netfold" run -n 8)
fi
echo "The values are synthetic, and compress a little less well than real gradients."
echo "The first row is the baseline: netfold, sending as many bytes as a ring allreduce does."

# Usage: show TITLE AGGREGATORS [VARIABLE=VALUE...]. Speeds are relative to the first call's.
show() {
    local report time error
    report=$(env "${@:3}" "${launch[@]}" --aggs "$2" -- \
        "$netfold" bench allreduce --data "$data" -n 3)
    time=$(awk '!/^#/ { print $6 }' <<<"$report") # out of place, in microseconds
    error=$(awk '/Relative error/ { print $NF }' <<<"$report")
    awk -v title="$1" -v time="$time" -v first="${first:=$time}" -v error="$error" 'BEGIN {
        printf "%-46s %6.0f %6.2fx %5.2g%%\n", title, time / 1e3, first / time, 100 * error }'
}

printf '\n%-46s %6s %7s %6s\n' "" ms speed error
show "No aggregator, no compression" 0 NETFOLD_COMPRESS=off
show "No aggregator, default settings" 0
show "An aggregator on the switch, default settings" 1
show "The same with NETFOLD_WIRE=int8, which rounds" 1 NETFOLD_WIRE=int8
printf '\ndocs/performance.md has the figures for real gradients, beside Gloo and MPI.\n'
