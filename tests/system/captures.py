"""Builds packet captures."""

import socket
import struct


def ipv4(source, protocol, fragment=0):
    addresses = socket.inet_aton(source) + socket.inet_aton("192.0.2.9")
    return (
        struct.pack("!BBHHHBBH", 0x45, 0, 24, 0, fragment, 64, protocol, 0)
        + addresses
        + struct.pack("!HH", 5000, 80)
    )


IPV6 = (
    struct.pack("!IHBB", 6 << 28, 12, 0, 64)
    + b"".join(socket.inet_pton(socket.AF_INET6, f"2001:db8::{n}") for n in (1, 2))
    + struct.pack("!BB6xHH", 17, 0, 53, 9)
)
FRAMES = [
    bytes(12) + b"\x08\x00" + ipv4("192.0.2.1", 6),
    bytes(12) + b"\x81\x00\0\1\x08\x00" + ipv4("192.0.2.1", 6),
    bytes(12) + b"\x08\x00" + ipv4("192.0.2.2", 17, fragment=9),
    bytes(12) + b"\x86\xdd" + IPV6,
    bytes(12) + b"\x08\x06" + bytes(28),
]


def pcap(frames, link=1, order="<"):
    records = (struct.pack(f"{order}4I", 0, 0, len(frame), 1000) + frame for frame in frames)
    return struct.pack(f"{order}IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link) + b"".join(records)


def pcapng(frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    head = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + block(
        1, struct.pack("<HHI", 1, 0, 65535)
    )
    return head + b"".join(
        block(6, struct.pack("<5I", 0, 0, 0, len(frame), 1000) + frame) for frame in frames
    )
