"""A job names its aggregators' parents. One gets data only once it has echoed a challenge."""

import socket
import struct

import pytest

from harness import HANG_TIMEOUT, eventually

TOKEN = bytes(range(1, 9))
HEADER_SIZE, KIND = 32, 29
CONTRIBUTION, HELLO, ECHO = 1, 6, 7
PURPOSE, CONTROL, BATCH_TEST = 8, 1, 3
BREAKS_ECN, ALL_FAULTS = 2, 3


@pytest.fixture
def sockets():
    with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as two:
        for each in (one, two):
            each.bind(("127.0.0.1", 0))
            each.settimeout(HANG_TIMEOUT)
        yield one, two


class Leader:
    """It holds a lease for a clear job, and makes the aggregator an inner node with one child."""

    def __init__(self, cluster):
        self.aggregator = cluster.aggregator()
        self.channel = cluster.speak(self.aggregator)
        lease = {"token": TOKEN.hex(), "job": TOKEN.hex(), "asked": self.aggregator.address}
        assert self.ask("open", sealing={"is_clear": True}, **lease)["type"] == "opened"

    def ask(self, kind, **fields):
        self.channel.send({"type": kind} | fields)
        return self.channel.receive()

    def validate(self, parent, epoch=1):
        """Returns the first datagram that reaches the parent, and its source."""
        self.probe(parent, [8000, 4000], epoch)
        return receive(parent)

    def probe(self, parent, sizes, epoch=1):
        """Asks for a round of hellos, and returns what the earlier ones have shown."""
        address = f"127.0.0.1:{parent.getsockname()[1]}"
        path = {"lane": 0, "flow": 0, "parent": address, "sizes": sizes}
        return self.ask("validate", epoch=epoch, paths=[path])["paths"][0]

    def install(self, epoch=1):
        node = {"lane": 0, "flow": 0, "children": 1, "window": 4, "place": 0}
        return self.ask(
            "install", participant=1, epoch=epoch, first_sequence=0, block=64, nodes=[node]
        )

    def deliver(self, sender, datagram, address):
        """Returns once the aggregator has dealt with it."""

        def counted():
            metrics = self.aggregator.metrics().items()
            return sum(value for name, value in metrics if name.startswith("netfold_packets_"))

        before = counted()
        sender.sendto(with_checksum(datagram), address)
        eventually(lambda: counted() > before)


def with_checksum(packet):
    state = 0xFFFFFFFF
    for byte in packet:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return packet + struct.pack("<I", state ^ 0xFFFFFFFF)


def receive(receiver):
    """Returns a packet without its checksum, and its source."""
    datagram, source = receiver.recvfrom(9000)
    assert datagram == with_checksum(datagram[:-4])
    return datagram[:-4], source


def echo(hello):
    return hello[:KIND] + bytes([ECHO]) + hello[KIND + 1 :]


def has_nothing(receiver):
    receiver.setblocking(False)
    try:
        return not receiver.recv(9000)
    except BlockingIOError:
        return True


def test_a_parent_that_echoes_the_challenge_gets_the_data(cluster, sockets):
    parent, child = sockets
    leader = Leader(cluster)
    challenge, source = leader.validate(parent)
    leader.deliver(parent, echo(challenge), source)
    assert len(leader.validate(parent)[0]) == HEADER_SIZE + 8000
    assert len(receive(parent)[0]) == HEADER_SIZE + 4000
    assert leader.install()["type"] == "grant"
    fields = struct.pack("<IIHBBHBBHHBBBB", 0, 0, 1, 1, 0, 1, 0, 0, 0, 0, 2, CONTRIBUTION, 0, 1)
    child.sendto(with_checksum(TOKEN + fields + b"the data"), ("127.0.0.1", leader.aggregator.port))
    assert receive(parent)[0][HEADER_SIZE:] == b"the data"


def test_the_path_to_a_parent_is_tested_for_batches_and_ecn(cluster, sockets):
    """This parent gets batches, and no ECT packet."""
    parent, _ = sockets
    leader = Leader(cluster)
    for _ in ("the challenge", "the largest hello"):
        hello, source = leader.validate(parent)
        leader.deliver(parent, echo(hello), source)
    while (found := leader.probe(parent, [])).get("tested") != ALL_FAULTS:
        while (hello := receive(parent)[0])[PURPOSE] != CONTROL:
            if hello[PURPOSE] == BATCH_TEST:
                leader.deliver(parent, echo(hello), source)
        leader.deliver(parent, echo(hello), source)
    assert found["faults"] == BREAKS_ECN


@pytest.mark.parametrize("answer", ["none", "guessed", "from elsewhere", "reflected"])
def test_any_other_address_gets_one_small_challenge(cluster, sockets, answer):
    parent, other = sockets
    leader = Leader(cluster)
    challenge, source = leader.validate(parent)
    assert len(challenge) == 48 and challenge[KIND] == HELLO
    if answer == "guessed":
        leader.deliver(parent, echo(challenge[:HEADER_SIZE] + bytes(16)), source)
    elif answer == "from elsewhere":
        leader.deliver(other, echo(challenge), source)
    elif answer == "reflected":
        leader.deliver(parent, challenge, source)
    assert "has not shown that it takes part" in leader.install()["error"]["message"]
    assert has_nothing(parent)


def test_a_new_parent_is_challenged_anew(cluster, sockets):
    first, second = sockets
    leader = Leader(cluster)
    old, source = leader.validate(first)
    leader.deliver(first, echo(old), source)
    new = leader.validate(second, epoch=3)[0]
    assert len(new) == 48 and new[HEADER_SIZE:] != old[HEADER_SIZE:]
    assert "has not shown that it takes part" in leader.install(epoch=3)["error"]["message"]
