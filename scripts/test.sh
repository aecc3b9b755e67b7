#!/usr/bin/env bash
# Builds and tests three times: optimised, under ASan and UBSan, and the threaded parts under TSan.
set -euo pipefail
cd "$(dirname "$0")/.."
trap wait EXIT

# Usage: check PRESET FOLDER UNIT_TESTS SYSTEM_MARKERS
check() {
    echo "== Testing the $1 build"
    cmake --preset "$1" >/dev/null
    cmake --build "$2" -j "${JOBS:-2}" >/dev/null
    "${fixed[@]}" ctest --test-dir "$2" -R "$3" --output-on-failure >"$2/unit.log" &
    local units=$! status=0
    # Many tests wait for a timeout, so more run at once than two cores would suggest.
    NETFOLD_BUILD=$2 "${fixed[@]}" .venv/bin/pytest -n 4 --dist worksteal -m "$4" || status=1
    wait "$units" || status=1
    cat "$2/unit.log"
    grep -h 'cannot run' "$2/Testing/Temporary/LastTest.log" | sed 's/^/Skipped: /' || true
    return "$status"
}

fixed=()
check test build . ''

# GCC 12's sanitizers crash at start where the kernel randomises many bits of an address.
if setarch -R true 2>/dev/null; then
    fixed=(setarch -R)
fi
check asan build/asan . 'not heavy'
check tsan build/tsan 'api|collectives|transport' 'not (heavy or forks or single_threaded)'
