"""nccl/abi.h beside NCCL's headers. The stand-ins for NCCL include it, so they cannot check it."""

import re
import shutil
import sysconfig
from pathlib import Path

import pytest

from harness import BUILD, ROOT, execute

PLUGIN = BUILD / "lib" / "libnccl-net-netfold.so"
INSTALLED = Path(sysconfig.get_path("purelib")) / "nvidia" / "nccl" / "include"

# Worked out for 64 bits from NCCL's src/include/plugin. Members have NCCL's names.
NET = "name init devices getProperties listen connect accept regMr regMrDmaBuf deregMr isend irecv"
NET += " iflush test closeSend closeRecv closeListen getDeviceMr irecvConsumed"
COLLNET = "name init devices getProperties listen connect reduceSupport regMr regMrDmaBuf deregMr"
COLLNET += " iallreduce iallgather ireducescatter iflush test closeColl closeListen"
TUNER = "name init getCollInfo destroy"
PROPERTIES = {"name": 0, "pciPath": 8, "guid": 16, "ptrSupport": 24, "regIsGlobal": 28}
PROPERTIES_V8 = PROPERTIES | {
    "speed": 32,
    "port": 36,
    "latency": 40,
    "maxComms": 44,
    "maxRecvs": 48,
    "netDeviceType": 52,
    "netDeviceVersion": 56,
}
PROPERTIES_V11 = PROPERTIES | {
    "forceFlush": 32,
    "speed": 36,
    "port": 40,
    "latency": 44,
    "maxComms": 48,
    "maxRecvs": 52,
    "netDeviceType": 56,
    "netDeviceVersion": 60,
    "vProps": 64,
    "maxP2pBytes": 88,
    "maxCollBytes": 96,
    "maxMultiRequestSize": 104,
}
PART = {"mhandle": 0, "address": 8, "size": 16}


def pointers(names):
    return {name: 8 * index for index, name in enumerate(names.split())}


LAYOUTS = {
    "nccl_properties_v8": (64, PROPERTIES_V8),
    "nccl_net_v8": (152, pointers(NET)),
    "nccl_part_v8": (24, PART),
    "nccl_collnet_v8": (136, pointers(COLLNET)),
    "nccl_properties_v11": (112, PROPERTIES_V11),
    "nccl_net_v11": (176, pointers(f"{NET} makeVDevice finalize setNetAttr")),
    "nccl_part_v11": (24, PART),
    "nccl_collnet_v11": (152, pointers(f"{COLLNET} makeVDevice finalize")),
    "nccl_tuner_v2": (32, pointers(TUNER)),
    "nccl_tuner_v3": (32, pointers(TUNER)),
}

# Our names for members, where they are not NCCL's in snake case.
RENAMED = {
    "ptrSupport": "pointer_kinds",
    "regIsGlobal": "registration_is_global",
    "forceFlush": "forces_flush",
    "maxComms": "connections_max",
    "maxRecvs": "grouped_receives_max",
    "netDeviceType": "device_type",
    "netDeviceVersion": "device_version",
    "vProps": "physical",
    "maxP2pBytes": "message_size_max",
    "maxCollBytes": "collective_size_max",
    "maxMultiRequestSize": "grouped_requests_max",
    "mhandle": "region",
    "makeVDevice": "make_virtual_device",
    "setNetAttr": "set_attributes",
}

# What nccl_net.h takes from headers that are not installed, or that need CUDA's.
PRELUDE = """
#include <stddef.h>
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t, ncclNetDeviceType;
typedef struct handle ncclNetDeviceHandle_v7_t, ncclNetDeviceHandle_v8_t;
typedef void (*ncclDebugLogger_t)(void);
"""


def snake_case(name):
    return re.sub("([A-Z])", r"_\1", name).lower()


def layout_claims(struct, layout, rename=str):
    size, offsets = layout
    members = [f"offsetof({struct}, {rename(name)}) == {at}" for name, at in offsets.items()]
    return [f"sizeof({struct}) == {size}", *members]


def compile_claims(folder, header, claims):
    source = folder / "claims.c"
    source.write_text("".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims))
    done = execute(["cc", "-fsyntax-only", "-include", header, source])
    assert done.returncode == 0, done.stderr


def installed(name):
    if not (INSTALLED / name).exists():
        pytest.skip(f"the installed NCCL has no {name}")
    return INSTALLED / name


def test_the_library_exports_only_what_nccl_looks_for():
    listing = execute(["nm", "-D", "--defined-only", "--format=just-symbols", PLUGIN]).stdout
    assert sorted(listing.split()) == [
        *(f"nccl{kind}Plugin_v{version}" for kind in ("CollNet", "Net") for version in (11, 8)),
        "ncclTunerPlugin_v2",
        "ncclTunerPlugin_v3",
        "netfold_nccl_obstacle",
    ]


def test_sizes_and_offsets(tmp_path):
    def ours(name):
        return RENAMED.get(name, snake_case(name))

    claims = ["NCCL_HANDLE_SIZE == 128", "NCCL_REQUESTS_MAX == 32", "NCCL_HOST_MEMORY == 1"]
    for name, layout in LAYOUTS.items():
        claims += layout_claims(f"struct {name}", layout, ours)
    claims += ["sizeof(((struct nccl_part_v8 *)0)->size) == 4"]
    claims += ["sizeof(((struct nccl_part_v11 *)0)->size) == 8"]
    compile_claims(tmp_path, ROOT / "nccl" / "abi.h", claims)


def test_constants_beside_the_installed_nccl(tmp_path):
    theirs = dict(re.findall(r"\bnccl(\w+) *= *(\d+)\b", installed("nccl.h").read_text()))
    names = "Success SystemError InternalError InvalidArgument InvalidUsage RemoteError"
    names += " Int8 Uint8 Int32 Uint32 Int64 Uint64 Float16 Float32 Float64 Bfloat16"
    names += " Sum Prod Max Min Avg"
    claims = [f"NCCL{snake_case(name).upper()} == {theirs[name]}" for name in names.split()]
    compile_claims(tmp_path, ROOT / "nccl" / "abi.h", claims)


def test_version_8_beside_the_installed_nccl(tmp_path):
    """The NCCL of PyTorch 2.6 still has this header."""
    header = shutil.copy(installed("nccl_net.h"), tmp_path)
    (tmp_path / "nccl.h").write_text(PRELUDE)
    (tmp_path / "nccl_common.h").touch()
    (tmp_path / "net_device.h").touch()
    structs = {"NetProperties": "properties", "Net": "net", "NetSGE": "part", "CollNet": "collnet"}
    claims = []
    for theirs, ours in structs.items():
        claims += layout_claims(f"nccl{theirs}_v8_t", LAYOUTS[f"nccl_{ours}_v8"])
    compile_claims(tmp_path, header, claims)
