"""Sends numbered UDP batches between two hosts of a lab, and reports how they arrive."""

import ctypes
import json
import socket
import sys
import time
from pathlib import Path

CLONE_NEWNET = 0x40000000
UDP_SEGMENT = 103
UDP_GRO = 104
SEGMENT = 1000
SEGMENTS = 8
PORT = 5000


def socket_on(host):
    with Path("/run/netns", host).open("rb") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((host, PORT))
    udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, SEGMENT)
    udp.setsockopt(socket.SOL_UDP, UDP_GRO, 1)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    return udp


def main(source, target, batches):
    sender, receiver = socket_on(source), socket_on(target)
    start = time.monotonic()
    for first in range(0, batches * SEGMENTS, SEGMENTS):
        batch = b"".join((first + i).to_bytes(SEGMENT, "big") for i in range(SEGMENTS))
        sender.sendto(batch, receiver.getsockname())
    reads = [receiver.recv(1 << 16)]
    seconds = time.monotonic() - start
    # An empty datagram marks the end. It is repeated, since a policer may drop it.
    receiver.settimeout(0.05)
    while reads[-1]:
        try:
            reads.append(receiver.recv(1 << 16))
        except TimeoutError:
            sender.sendto(b"", receiver.getsockname())
    data = b"".join(reads)
    numbers = [
        int.from_bytes(data[at : at + SEGMENT], "big") for at in range(0, len(data), SEGMENT)
    ]
    print(json.dumps({"numbers": numbers, "seconds": seconds, "longest": max(map(len, reads))}))


main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
