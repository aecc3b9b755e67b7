"""Packets between hosts are sealed. A middlebox before the aggregator reads and disturbs them."""

import random
import selectors
import socket
import threading

import pytest

from harness import INVALID, MISMATCH, netfold, values

HEADER_SIZE, KIND, HELLO = 32, 29, 6
CLEAR = {"NETFOLD_ENCRYPT": "off"}
RANKS = 3
SUMS, SUM_BYTES = 10, 80_000


def new_socket():
    opened = socket.socket(type=socket.SOCK_DGRAM)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    opened.bind(("127.0.0.1", 0))
    return opened


class Middlebox:
    """Forwards the UDP of an aggregator that advertises it. `meddle` may change each datagram."""

    def __init__(self, cluster):
        self.front, self.stranger = new_socket(), new_socket()
        address = f"127.0.0.1:{self.front.getsockname()[1]}"
        self.aggregator = cluster.aggregator("--advertise", address)
        self.behind = ("127.0.0.1", self.aggregator.port)
        self.meddle = lambda datagram, _source, _destination: datagram
        self.captured = []
        self.is_running = True
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.front, selectors.EVENT_READ)
        self.sockets = {}  # Each rank's address has a socket towards the aggregator.
        self.thread = threading.Thread(target=self.forward)
        self.thread.start()

    def socket_for(self, rank):
        if rank not in self.sockets:
            self.sockets[rank] = new_socket()
            self.selector.register(self.sockets[rank], selectors.EVENT_READ, rank)
        return self.sockets[rank]

    def forward(self):
        while self.is_running:
            for key, _ in self.selector.select(0.05):
                datagram, source = key.fileobj.recvfrom(9000)
                way_out, to = (
                    (self.front, key.data) if key.data else (self.socket_for(source), self.behind)
                )
                self.captured.append(datagram)
                way_out.sendto(self.meddle(datagram, (key.fileobj, source), to), to)

    def close(self):
        self.is_running = False
        self.thread.join()
        for each in (self.front, self.stranger, self.selector, *self.sockets.values()):
            each.close()

    def dropped(self, reason):
        return self.aggregator.metrics()[f'netfold_packets_dropped_total{{reason="{reason}"}}']


@pytest.fixture
def middlebox(cluster):
    box = Middlebox(cluster)
    yield box
    box.close()


def run_sums(cluster, middlebox, **variables):
    """Every result is checked, and the aggregator must fold them all. Returns the ranks' output."""
    before = middlebox.aggregator.folded()
    script = f"repeat={SUMS} counter=damaged_packets"
    settings = {"NETFOLD_COMPRESS": "off", "NETFOLD_TRANSPORT": "udp"} | variables
    output = cluster.job(RANKS, script, [middlebox.aggregator], **settings).succeed()
    assert middlebox.aggregator.folded() - before == RANKS * SUMS * SUM_BYTES
    return output


def test_a_capture_of_a_default_job_holds_no_payload(cluster, middlebox):
    def capture(**variables):
        middlebox.captured = []
        run_sums(cluster, middlebox, **variables)
        return {each[HEADER_SIZE + 16 :][:32] for each in middlebox.captured if len(each) > 100}

    payloads = capture(**CLEAR)
    assert len(payloads & capture(**CLEAR)) > 100
    assert not payloads & capture()


@pytest.mark.parametrize("variables", [{}, CLEAR], ids=["encrypted", "clear"])
def test_a_damaged_packet_is_a_lost_packet(cluster, middlebox, variables):
    draw = random.Random(1)

    def damage(datagram, _source, _destination):
        changed = bytearray(datagram)
        if draw.random() < 0.1:
            changed[draw.randrange(len(changed))] ^= 1 << draw.randrange(8)
        return changed

    middlebox.meddle = damage
    output = run_sums(cluster, middlebox, **variables)
    assert sum(values("damaged_packets", output)) > 0 and middlebox.dropped("damaged") > 0


def test_replayed_forged_and_reflected_packets_change_no_result_and_no_address(cluster, middlebox):
    earlier = {}

    def meddle(datagram, source, destination):
        way_back, sender = source
        forged = bytearray(datagram)
        forged[-32] ^= 0x80  # Another counter.
        way_back.sendto(datagram, sender)
        middlebox.stranger.sendto(forged, destination)
        if sender in earlier and destination == middlebox.behind:
            # A new plan forgets the counters, so an earlier hello may draw one more echo.
            is_hello = earlier[sender][KIND] == HELLO
            way_out = middlebox.socket_for(sender) if is_hello else middlebox.stranger
            way_out.sendto(earlier[sender], destination)
        earlier[sender] = datagram
        return datagram

    middlebox.meddle = meddle
    run_sums(cluster, middlebox)
    middlebox.stranger.setblocking(False)
    with pytest.raises(BlockingIOError):
        middlebox.stranger.recv(9000)
    assert all(middlebox.dropped(reason) > 100 for reason in ("damaged", "duplicate", "stale"))


def test_ranks_must_agree_on_encryption(cluster):
    job = cluster.job(RANKS, "join", [cluster.aggregator()], odd=CLEAR)
    job.expect(MISMATCH, "disagree on NETFOLD_ENCRYPT: .*off")


def test_an_operator_can_forbid_clear_jobs(cluster):
    aggregator = cluster.aggregator("--require-encryption")
    refusal = "its operator forbids NETFOLD_ENCRYPT=off"
    cluster.job(2, "repeat=1", [aggregator], NETFOLD_REQUIRE=1, **CLEAR).expect(INVALID, refusal)
    settings = {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key}
    assert refusal in netfold("doctor", **settings, **CLEAR).stdout
    assert aggregator.folded() == 0
    cluster.job(2, "repeat=1", [aggregator], NETFOLD_REQUIRE=1).succeed()
    assert aggregator.folded() == 2 * SUM_BYTES
