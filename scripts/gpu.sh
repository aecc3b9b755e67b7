#!/usr/bin/env bash
# Runs every check and timing of the CUDA path and the NCCL plugin, and first the study of a rank's
# threads, which needs such a machine's cores. It needs a build, and a Python whose PyTorch sees a
# GPU: python3, or that in PYTHON. It downloads nothing. Ranks share one GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
netfold=build/bin/netfold
export PYTHONPATH=$PWD/python LD_LIBRARY_PATH=$PWD/build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
"$python" -c 'import sys, torch
torch.cuda.is_available() or sys.exit(f"PyTorch {torch.__version__} sees no GPU")
print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")'
cases=("$python" tests/system/programs/torch_cases netfold)

echo "== A rank's threads"
(cd bench && "$python" -m fast.threads) || echo "The study failed, or the machine forbids the lab"

echo "== Checks"
NETFOLD_IFACE=lo $netfold run -n 3 -- "${cases[@]}" \
    real_gpu.{checks,futures_sparse_and_gloo,training,no_other_context}
NETFOLD_IFACE=lo NETFOLD_SHM=off $netfold run -n 2 -- "${cases[@]}" real_gpu.error_feedback

logs=$(mktemp -d)
echo "== The NCCL plugin, with NCCL's logs in $logs"
nccl=("$netfold" exec -- "$python" tests/system/programs/torch_nccl.py)
for hosts in 2 4; do
    mkdir "$logs/$hosts"
    NCCL_SOCKET_IFNAME=lo NETFOLD_SHM=off $netfold run -n $hosts -- "${nccl[@]}" "$logs/$hosts"
done

export NETFOLD_COMPRESS=off # The timed values are made up, and would shrink more than real ones.
echo "== Timings on loopback"
NETFOLD_IFACE=lo $netfold run -n 2 -- "${cases[@]}" real_gpu.timings

echo "== Timings on emulated links of 5 Gbit/s, where the ratio for 64 MiB should be at most 1.10"
$netfold lab star:hosts=2,rate=5Gbit -- "${cases[@]}" real_gpu.timings

echo "== The NCCL plugin beside NCCL's ring, on emulated links of 500 Mbit/s"
mkdir "$logs/shaped"
$netfold lab star:hosts=4,rate=500Mbit -- "${nccl[@]}" "$logs/shaped"
