#!/usr/bin/env bash
# Checks the form of all code. With --format, rewrites it instead.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t c_files < <(find include src mpi nccl python packaging tests examples bench -name '*.[ch]' | sort)

if [[ ${1-} == --format ]]; then
    clang-format -i "${c_files[@]}"
    .venv/bin/ruff check --quiet --select I --fix
    .venv/bin/ruff format --quiet
    exit
fi

echo "== Linting"
{
    scripts/setup.sh python
    .venv/bin/ruff format --check --quiet
    .venv/bin/ruff check --quiet
    .venv/bin/mypy --no-error-summary
} &
python=$!
trap wait EXIT
clang-format --dry-run --Werror "${c_files[@]}"
shellcheck .ci/run scripts/*.sh bench/*/*.sh packaging/debian/p*
shellcheck --shell=bash src/cli/completion/netfold.bash

# MPI programs are not part of the build, so their flags are given here. The adapter is checked
# against one MPI, which halves the time.
tidy() { clang-tidy --quiet "$@" 2> >(grep -v ' generated\.$' >&2); }
export -f tidy
cmake --preset test >/dev/null
mpi_sources='^(bench/|mpi/adapter/|tests/system/programs/(mpi_cases/|[^/]*$))'
read -ra mpi_flags < <(pkg-config --cflags ompi-c | sed 's/-I/-isystem /g')
export FLAGS="${mpi_flags[*]} -D_GNU_SOURCE -Impi -Isrc -Iinclude -Inccl -Itests/system/programs/nccl"
# shellcheck disable=SC2016 # the inner shell expands them
{
    printf '%s\n' "${c_files[@]}" | grep '\.c$' | grep -Ev "$mpi_sources|^src/agg/xdp/bpf/" |
        xargs -n 4 -P "$(nproc)" bash -c 'tidy -p build "$@"' tidy
    printf '%s\n' "${c_files[@]}" | grep '\.c$' | grep -E "$mpi_sources" |
        xargs -n 4 -P "$(nproc)" bash -c 'tidy "$@" -- $FLAGS' tidy
}
tidy src/agg/xdp/bpf/program.c -- @src/agg/xdp/bpf/compile_flags.txt -Isrc -Iinclude \
    -idirafter "/usr/include/$(gcc -print-multiarch)"

wait "$python"
