"""The NCCL plugin's net, with the test on the path between two ranks."""

import contextlib
import re
import socket
import struct
import threading

import pytest

from harness import HANG_TIMEOUT, RANKS_BUILD, check_sanitizers, eventually, succeed

PROGRAM = RANKS_BUILD / "tests" / "nccl-net"
SENDER, RECEIVER = 0, 1
MESSAGE_SIZE = 2**19
PORT_OFFSET = 52  # in a handle
HELLO_SIZE = 84
PAYLOAD = bytes(32)  # The ranks' messages are mostly zeros.
OFF = {"NETFOLD_ENCRYPT": "off"}


def carry(near, port, captured, damage):
    """Copies one socket. `damage` is the offset of a byte to change, or -1."""
    far = socket.socket()
    with near, far, contextlib.suppress(ConnectionError):
        far.connect(("127.0.0.1", port))
        while data := bytearray(near.recv(1 << 16)):
            if 0 <= damage - len(captured) < len(data):
                data[damage - len(captured)] ^= 1
            captured += data
            far.sendall(data)


def stream(cluster, sender, receiver, threads=2, damage=-1):
    """Returns each rank's status, output and log, and each socket's bytes."""
    ranks = []
    for rank, variables in enumerate([sender, receiver]):
        (cluster.folder / str(rank)).mkdir()
        command = [PROGRAM, 11, "stream", cluster.folder / str(rank), MESSAGE_SIZE, 50]
        settings = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_SOCKET_FAMILY": "AF_INET"}
        settings |= {"NCCL_NET": "netfold", "NCCL_SOCKET_NTHREADS": threads, "CORES": 4}
        settings |= {"NETFOLD_RANK": rank, "NETFOLD_KEY_FILE": None}
        ranks.append(cluster.spawn(command, **settings | variables))
    published = cluster.folder / str(RECEIVER) / f"handle-{RECEIVER}"
    eventually(published.exists)
    handle = bytearray(published.read_bytes())
    (port,) = struct.unpack_from("H", handle, PORT_OFFSET)
    captures, carriers = [bytearray() for _ in range(threads + 1)], []
    with socket.create_server(("127.0.0.1", 0)) as middle:
        middle.settimeout(HANG_TIMEOUT)
        struct.pack_into("H", handle, PORT_OFFSET, middle.getsockname()[1])
        published.write_bytes(handle)
        published.rename(cluster.folder / str(SENDER) / published.name)
        for captured in captures:
            arguments = (middle.accept()[0], port, captured, damage)
            carriers.append(threading.Thread(target=carry, args=arguments, daemon=True))
            carriers[-1].start()
    ends = []
    for rank in ranks:
        output, log = (part.decode() for part in rank.communicate(timeout=HANG_TIMEOUT))
        check_sanitizers(log)
        ends.append((rank.returncode, output, log))
    for carrier in carriers:
        carrier.join()
    return ends, captures


@pytest.mark.parametrize("mode", ["default", "key file", "off"])
@pytest.mark.parametrize("threads", [0, 2])
def test_a_capture_holds_the_payload_only_when_encryption_is_off(cluster, mode, threads):
    variables = {"default": {}, "key file": {"NETFOLD_KEY_FILE": cluster.key}, "off": OFF}[mode]
    ends, captures = stream(cluster, variables, variables, threads)
    assert [status for status, _, _ in ends] == [0, 0] and "mbits" in ends[RECEIVER][1]
    assert sum(map(len, captures)) > MESSAGE_SIZE
    assert any(PAYLOAD in captured[HELLO_SIZE:] for captured in captures) == (mode == "off")


@pytest.mark.parametrize("variables", [{}, OFF], ids=["encrypted", "off"])
@pytest.mark.parametrize(
    ("threads", "offset"), [(0, HELLO_SIZE + 2), (0, 200_000), (2, 200_000)], ids=str
)
def test_damage_is_an_error(cluster, variables, threads, offset):
    ends, _ = stream(cluster, variables, variables, threads, offset)
    _, output, log = ends[RECEIVER]
    assert output == f"rank {RECEIVER}: error 6\n" and "damaged or forged" in log


def test_a_damaged_hello_is_an_error(cluster):
    ends, _ = stream(cluster, {}, {}, threads=0, damage=HELLO_SIZE - 20)  # in the public key
    assert ends[RECEIVER][0] == 1 and "its hello is damaged or forged" in ends[RECEIVER][2]


@pytest.mark.parametrize("odd_one", [SENDER, RECEIVER])
@pytest.mark.parametrize("name", ["NETFOLD_ENCRYPT", "NETFOLD_KEY_FILE"])
def test_ends_that_disagree_both_say_so_and_move_no_data(cluster, name, odd_one):
    succeed("keygen", cluster.folder / "other.key")
    variables = [{"NETFOLD_KEY_FILE": cluster.key}, {"NETFOLD_KEY_FILE": cluster.key}]
    variables[odd_one][name] = "off" if name in OFF else cluster.folder / "other.key"
    ends, captures = stream(cluster, *variables, threads=0)
    for status, _, log in ends:
        assert status == 1 and re.search(f"WARN netfold: cannot (connect|accept) .*{name}", log)
    assert len(captures[0]) == HELLO_SIZE
