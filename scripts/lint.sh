#!/usr/bin/env bash
# Checks the form of all code. With --format, rewrites it instead.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t c_files < <(find include src mpi tests examples bench -name '*.[ch]' | sort)

if [[ ${1-} == --format ]]; then
    clang-format -i "${c_files[@]}"
    .venv/bin/ruff check --quiet --select I --fix
    .venv/bin/ruff format --quiet
    exit
fi

echo "== Linting"
clang-format --dry-run --Werror "${c_files[@]}"
shellcheck .ci/run scripts/*.sh bench/*.sh
.venv/bin/ruff format --check --quiet
.venv/bin/ruff check --quiet
.venv/bin/mypy --no-error-summary

# The MPI benchmark is not part of the build, so its flags are given here.
cmake --preset test >/dev/null
printf '%s\n' "${c_files[@]}" | grep '\.c$' | grep -v '^bench/' |
    xargs -n 4 -P "$(nproc)" clang-tidy --quiet -p build 2> >(grep -v ' generated\.$' >&2)
read -ra mpi_flags < <(pkg-config --cflags ompi-c | sed 's/-I/-isystem /g')
clang-tidy --quiet bench/*.c -- "${mpi_flags[@]}" 2> >(grep -v ' generated\.$' >&2)
