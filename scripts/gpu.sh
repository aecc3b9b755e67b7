#!/usr/bin/env bash
# Runs every check and timing of the CUDA path. It needs a build, and a Python whose PyTorch sees a
# GPU: python3, or that in PYTHON. It downloads nothing. Ranks share the last GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
netfold=build/bin/netfold
export PYTHONPATH=$PWD/python LD_LIBRARY_PATH=$PWD/build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
"$python" -c 'import sys, torch
torch.cuda.is_available() or sys.exit(f"PyTorch {torch.__version__} sees no GPU")
print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")'
cases=("$python" tests/system/programs/torch_cases netfold)

echo "== Checks"
NETFOLD_IFACE=lo $netfold run -n 3 -- "${cases[@]}" \
    real_gpu.{checks,futures_sparse_and_gloo,training,no_other_context}

echo "== Timings on loopback"
NETFOLD_IFACE=lo $netfold run -n 2 -- "${cases[@]}" real_gpu.timings

echo "== Timings on emulated links of 5 Gbit/s, where the ratio for 64 MiB should be at most 1.10"
$netfold lab star:hosts=2,rate=5Gbit -- "${cases[@]}" real_gpu.timings
