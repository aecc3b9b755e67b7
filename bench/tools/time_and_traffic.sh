#!/usr/bin/env bash
# Runs a command as a rank of a lab, with its output in out.RANK. Rank 0 then prints as JSON how long
# it took, and the bytes that its own link brought and that all links carried.
set -euo pipefail
((NETFOLD_RANK == 0)) || exec "$@" >"out.$NETFOLD_RANK"
start=${EPOCHREALTIME/[.,]/}
"$@" >out.0
end=${EPOCHREALTIME/[.,]/}
arrived=$(awk '/eth0/ {print $2}' /proc/net/dev)
carried=$(ip -all netns exec cat /proc/net/dev | awk '/:.* .* / && !/ lo:/ {n += $10} END {printf "%.0f", n}')
echo "{\"seconds\": $((end - start))e-6, \"arrived\": $arrived, \"carried\": $carried}"
