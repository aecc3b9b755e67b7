"""A rank other than 0, written from docs/protocol.md alone, to show that the page is enough.

It sums integers through one aggregator, in the job that the page calls the simplest. It takes only
the first plan, so it fails where a real rank would fail over.
"""

import hashlib
import hmac
import ipaddress
import itertools
import json
import os
import re
import select
import socket
import struct
import subprocess
import time
from collections import Counter, deque, namedtuple
from contextlib import ExitStack, suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

TIMEOUT = 120  # This is the longest wait, in seconds.
TICK = 0.05  # After this many seconds without a packet, the rank probes for its results.
LOOPBACK = "127.0.0.1"
UINT8, INT32 = 1, 4
WIDTHS = {UINT8: 1, INT32: 4}
CONTRIBUTION, RESULT, PROBE, REQUEST, PENDING, HELLO, ECHO = range(1, 8)
MISMATCH = 1

# In a contribution, the stamp's place holds the weight, the batch and the collective.
Header = namedtuple(
    "Header",
    "token sequence signature stamp epoch lane flow child operator version kind flags type",
)
HEADER = struct.Struct("<8sIIIHBBHHBBBB")
WEIGHT_1_BATCH_1 = 1 | 1 << 16


def mac(key, data):
    return hmac.digest(key, data, "sha256")


def fingerprint(key):
    return hashlib.sha256(key).digest()[:16]


def little(number, size):
    return number.to_bytes(size, "little")


def number(data):
    return int.from_bytes(data, "little")


def mix(x):
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def signature(call, element_type, count):
    """The salt, the operator, the root and the revision of a plain sum are all 0."""
    return (count + mix(mix(mix(call) + mix(0) + element_type) + (count >> 32))) % 2**32


class Channel:
    """This is channel 1 of a TLS connection. Other users can see its key, so it is for tests."""

    def __init__(self, address, identity, key):
        command = ["openssl", "s_client", "-quiet", "-nocommands", "-connect", address, "-tls1_3"]
        command += ["-ciphersuites", "TLS_AES_128_GCM_SHA256"]
        command += ["-psk_identity", identity, "-psk", key.hex()]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        self.process.stdin.write(b'{"netfold":2}\n')
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate(timeout=TIMEOUT)

    def fileno(self):
        return self.process.stdout.fileno()

    def send(self, name, **fields):
        # The last message may still be unread, so read() is left to report the end.
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"1 0 {json.dumps({'type': name} | fields)}\n".encode())

    def read(self):
        """Returns the messages that are now complete. The channel must be readable."""
        data = self.process.stdout.read(65536)
        if not data:
            raise ConnectionError("the connection has ended")
        self.unread = (self.unread + data).removeprefix(b'{"netfold":2}\n')
        messages = []
        while frame := re.match(rb"1 (\d+) (.*)\n", self.unread):
            end = frame.end() + int(frame[1])
            if len(self.unread) < end:
                break
            if frame[2]:
                messages.append(json.loads(frame[2]) | {"blob": self.unread[frame.end() : end]})
            self.unread = self.unread[end:]
        return messages


class Lane:
    def __init__(self, limits):
        self.sequence = 2**32 - 1000  # The next block gets this number, modulo 2^32.
        self.stamp = 0
        self.limit = min(limits["credit"], -(-3 * limits["window"] // 8))
        self.unsent = deque()
        self.in_flight = {}  # The blocks are kept by sequence, with the oldest first.

    def may_send(self):
        """Staying this close to the oldest block respects both the credit and the window."""
        oldest = next(iter(self.in_flight), self.sequence)
        return self.unsent and (self.sequence - oldest) % 2**32 < self.limit


class Block:
    def __init__(self, payload):
        self.payload = payload
        self.header = self.result = None
        self.attempt = 0
        self.resent_after = 0  # This was the attempt when the block was last sent again.


class Rank(ExitStack):
    """Call join(), sum() and leave() in a `with` block. The rank is silent between calls."""

    def __init__(self, rank, size):
        super().__init__()
        self.rank, self.size = rank, size
        self.private_key = X25519PrivateKey.generate()
        self.public_key = self.private_key.public_key().public_bytes_raw()
        self.listener = self.enter_context(socket.create_server((LOOPBACK, 0)))
        self.udp = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind((LOOPBACK, 0))
        self.udp.settimeout(TIMEOUT)
        self.channel = self.job_key = None
        self.inbox = {}  # The messages that nothing has waited for yet are kept by name.
        self.sent = self.received = self.calls = 0
        self.next_heartbeat = 0
        self.counters = Counter()
        self.seen = set()
        self.lanes = []

    def join(self, rendezvous, key_file, job):
        key_lines = dict(re.findall(r"^(\w+): *([^\s#]+)", key_file.read_text(), re.MULTILINE))
        key = bytes.fromhex(key_lines["secret"])
        with Channel(rendezvous, key_lines["name"], key) as self.channel:
            place = {"job": {"ids": f"NETFOLD_JOB={job}"}, "rank": self.rank, "size": self.size}
            self.channel.send("meet", **place, timeout=TIMEOUT * 10**9, info=self.info(key).hex())
            parent = bytes.fromhex(self.expect("parent")["info"])

        host = ipaddress.IPv6Address(parent[40:56]).ipv4_mapped
        address = f"{host}:{number(parent[62:64])}"
        self.channel = self.enter_context(Channel(address, "job", mac(key, parent[20:36])))
        to = {"number": number(parent[56:60]), "generation": number(parent[60:62])}
        self.channel.send(
            "join", to=to, rank=self.rank, needs_peers=True, public_key=self.public_key.hex()
        )
        table = self.expect("peers")["blob"]
        infos = [table[start : start + 128] for start in range(0, len(table), 128)]
        self.token = little(number(mac(key, infos[0])[:8]) or 1, 8)
        self.child = len({info[104:112] for info in infos[: self.rank]})
        self.job_key = self.unwrap(self.expect("job_key"), parent)
        self.tell("answer", block=1408, threads=1)
        self.take_plan()

    def info(self, key):
        info = b"nfld" + struct.pack("<III4x", 2, self.rank, self.size)
        info += fingerprint(self.public_key) + mac(key, b"netfold key check")[:4]
        info += ipaddress.IPv6Address(f"::ffff:{LOOPBACK}").packed
        buffer = self.udp.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        info += struct.pack("<IHHII", 1, 0, self.listener.getsockname()[1], buffer, TIMEOUT * 1000)
        info += little(self.udp.getsockname()[1], 2) * 16 + os.urandom(8)
        # Compression is off, the rank is in no NETFOLD_PLAN, and the split is equal.
        return info + struct.pack("<9xBHI", 2, 65535, 0)

    def unwrap(self, message, parent):
        public_key = bytes.fromhex(message["public_key"])
        wrapped = bytes.fromhex(message["wrapped"])
        if fingerprint(public_key) != parent[20:36]:
            raise ConnectionError("the parent's public key does not match its fingerprint")
        shared = self.private_key.exchange(X25519PublicKey.from_public_bytes(public_key))
        cipher = AESOCB3(mac(shared, self.token + wrapped[:16])[:16])
        return cipher.decrypt(bytes(12), wrapped[16:], None)

    def take_plan(self):
        """Another proposal comes if some edge has failed its test."""
        rounds = itertools.count(1)
        while (step := self.expect("proposal", "build"))["type"] == "proposal":
            proposal = step
            self.tell("answer", round=next(rounds), block=proposal["block"])
        self.epoch, self.block_size = proposal["epoch"], step["block"]
        host, port = proposal["aggregators"][0]["address"].split(":")
        self.aggregator = host, int(port)
        self.flows = min(proposal["aggregators"][0]["threads"], self.size, 8)
        self.lanes = [Lane(limits) for limits in step["lanes"]]
        self.tell("answer", round=next(rounds))
        self.expect("start")

    def sum(self, data, element_type):
        """Takes and returns the elements as bytes. Any block size holds whole elements."""
        self.calls += 1
        signed = signature(self.calls, element_type, len(data) // WIDTHS[element_type])
        starts = range(0, len(data) or 1, self.block_size)
        blocks = [Block(data[start : start + self.block_size]) for start in starts]
        shares = len(self.lanes) if len(data) > 16384 else 1
        edges = [0] + [1 + (len(blocks) - 1) * i // shares for i in range(1, shares + 1)]
        for i in range(shares):
            self.lanes[i].unsent.extend(blocks[edges[i] : edges[i + 1]])

        def advance():
            for i, lane in enumerate(self.lanes):
                while lane.may_send():
                    sequence = lane.sequence % 2**32
                    lane.sequence += 1
                    block = lane.in_flight[sequence] = lane.unsent.popleft()
                    start = self.token, sequence, signed, WEIGHT_1_BATCH_1, self.epoch, i
                    rest = i % self.flows, self.child, 0, 2, CONTRIBUTION, 0, element_type
                    block.header = Header(*start, *rest)
                    self.transmit(block.header, block.payload, self.aggregator)
            return not any(lane.in_flight for lane in self.lanes)

        self.serve_until(advance, "results")
        return b"".join(block.result for block in blocks)

    def leave(self):
        self.tell("leave", rank=self.rank, operations=self.calls)
        self.tell("confirm")
        self.expect("close")

    def tell(self, name, **fields):
        self.sent += 1
        self.channel.send(name, sequence=self.sent, **fields)

    def expect(self, *names):
        self.serve_until(lambda: self.inbox.keys() & names, " or ".join(names))
        return next(self.inbox.pop(name) for name in names if name in self.inbox)

    def serve_until(self, is_done, what):
        deadline = time.monotonic() + TIMEOUT
        while not is_done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {what} came")
            if time.monotonic() > self.next_heartbeat:
                self.channel.send("heartbeat", received=self.received)
                self.next_heartbeat = time.monotonic() + 1
            # Hellos wait in the socket until the rank has the key to open them.
            sources = [self.channel, self.udp] if self.job_key else [self.channel]
            ready = select.select(sources, [], [], TICK)[0]
            if self.channel in ready:
                for message in self.channel.read():
                    self.on_message(message)
            if self.udp in ready:
                self.on_packet(*self.udp.recvfrom(65536))
            if not ready:
                for lane in self.lanes:
                    for block in lane.in_flight.values():
                        self.probe(block)

    def on_message(self, message):
        if message["type"] in ("refusal", "failure", "hold", "fence"):
            raise ConnectionError(f"the rank cannot go on after {message}")
        self.received = message.get("sequence", self.received)
        self.inbox[message["type"]] = message

    def cipher(self, sender, lane, counter):
        label = little(256 * sender + lane, 8) + little(counter >> 32, 8)
        return AESOCB3(mac(self.job_key, label)[:16])

    def transmit(self, header, payload, address):
        counter = self.counters[header.lane]
        self.counters[header.lane] += 1
        packed, nonce = HEADER.pack(*header), little(counter, 8) + little(self.size, 4)
        sealed = self.cipher(self.rank, header.lane, counter).encrypt(nonce, payload, packed)
        trailer = little(counter, 8) + little(self.rank, 6) + little(self.size, 2) + sealed[-16:]
        self.udp.sendto(packed + sealed[:-16] + trailer, address)

    def on_packet(self, packet, address):
        if len(packet) < 64 or packet[:8] != self.token:
            return
        header, trailer = Header(*HEADER.unpack_from(packet)), packet[-32:]
        counter, sender = number(trailer[:8]), number(trailer[8:14])
        if sender == self.rank or (sender, header.lane, counter) in self.seen:
            return
        cipher, nonce = self.cipher(sender, header.lane, counter), trailer[:8] + trailer[14:16]
        try:
            payload = cipher.decrypt(nonce + bytes(2), packet[32:-32] + trailer[16:], packet[:32])
        except InvalidTag:
            return
        self.seen.add((sender, header.lane, counter))
        if header.kind == HELLO:
            self.echo(header, payload, address)
        elif self.lanes and header.epoch == self.epoch:
            self.on_reply(header, payload)

    def echo(self, hello, payload, address):
        purpose = hello.sequence
        if purpose == 5:
            payload = payload[:-8] + bytes(8)
        for _ in range({3: 2, 4: 0}.get(purpose, 1)):
            self.transmit(hello._replace(kind=ECHO, type=0), payload, address)

    def on_reply(self, header, payload):
        lane = self.lanes[header.lane]
        if (header.stamp - lane.stamp) % 2**32 < 2**31:
            lane.stamp = header.stamp
        block = lane.in_flight.get(header.sequence)
        if not block:
            return
        if header.kind == RESULT:
            if header.flags & MISMATCH:
                raise ValueError("the ranks have made different calls")
            block.result = payload
            del lane.in_flight[header.sequence]
        elif header.kind == REQUEST and header.signature > block.resent_after:
            block.resent_after = block.attempt
            self.transmit(block.header, block.payload, self.aggregator)
        # A pending needs no reply, because the next probe carries its stamp.

    def probe(self, block):
        block.attempt += 1
        stamp = self.lanes[block.header.lane].stamp
        header = block.header._replace(kind=PROBE, signature=block.attempt, stamp=stamp)
        self.transmit(header, b"", self.aggregator)
