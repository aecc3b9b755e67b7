#!/usr/bin/env bash
# Runs the PyTorch tests on each of the named releases in turn, such as 2.6, or with none on all.
# It needs the build and the tools of `make test`. Each release takes 6 GB while it is tested.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONDONTWRITEBYTECODE

(($# > 0)) || set -- 2.{6..16}
environment=$PWD/build/pytorch
trap 'rm -rf "$environment"' EXIT
failed=()
for release in "$@"; do
    echo "== Testing with PyTorch $release"
    .venv/bin/uv venv --quiet --clear --python .venv/bin/python "$environment"
    grep -E '^(pytest|numpy|transformers|accelerate)' tests/requirements.txt |
        .venv/bin/uv pip install --quiet --no-cache --python "$environment/bin/python" \
            "torch==$release.*" -r -
    "$environment/bin/pytest" -n 2 tests/system/python/test_{torch,frameworks}.py \
        tests/system/nccl/test_nccl_abi.py \
        -k 'test_torch or trainer or installed_nccl' -m "$([[ ${FULL-} ]] || echo 'not long')" || failed+=("$release")
done
((${#failed[@]} == 0)) || { echo "Failed with PyTorch ${failed[*]}" >&2 && exit 1; }
