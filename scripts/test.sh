#!/usr/bin/env bash
# Builds and tests twice: optimised, and under ASan and UBSan. With FULL=1, the two overlap more, the
# longest tests run too, and so do the threaded parts under TSan.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONDONTWRITEBYTECODE # each worker would compile NumPy and ONNX again

# Usage: compile PRESET FOLDER
compile() {
    cmake --preset "$1" >/dev/null
    nice -n 19 cmake --build "$2" -j "${JOBS:-2}" >/dev/null
}

# Usage: check PRESET FOLDER UNIT_TESTS SYSTEM_MARKERS
check() {
    echo "== Testing the $1 build"
    "${fixed[@]}" ctest --test-dir "$2" -R "$3" --output-on-failure >"$2/unit.log" &
    local units=$! status=0
    # Many tests wait for a timeout, so more run at once than two cores would suggest.
    NETFOLD_BUILD=$2 "${fixed[@]}" .venv/bin/pytest -n 4 --dist worksteal -m "$4" || status=1
    wait "$units" || status=1
    cat "$2/unit.log"
    grep -h 'cannot run' "$2/Testing/Temporary/LastTest.log" | sed 's/^/Skipped: /' || true
    return "$status"
}

if [[ ${FULL-} ]]; then
    optimised='' sanitised_units=.
else
    optimised='heavy and not long' sanitised_units='test_([^sx]|stream)'
fi

fixed=()
compile test build
check test build . "$optimised"
scripts/pytorch.sh 2.6 # The oldest release. The newest is in .venv.

# GCC 12's sanitizers crash at start where the kernel randomises many bits of an address.
if setarch -R true 2>/dev/null; then
    fixed=(setarch -R)
fi
compile asan build/asan
check asan build/asan "$sanitised_units" 'not heavy'
if [[ ${FULL-} ]]; then
    compile tsan build/tsan
    check tsan build/tsan 'api|collectives|transport' 'not (heavy or forks or single_threaded)'
else
    echo "== Testing the threads of a rank and of the NCCL plugin"
    cmake --preset tsan >/dev/null
    nice -n 19 cmake --build build/tsan -j "${JOBS:-2}" -t actor nccl-collnet nccl-net >/dev/null
    NETFOLD_RANKS_BUILD=build/tsan "${fixed[@]}" .venv/bin/pytest -n 4 \
        tests/system/nccl/test_nccl{,_net}.py tests/system/client/test_threads.py \
        -k 'teardown or killed or deregistered or (test_threads.py and not (heavy or single_threaded))'
fi
