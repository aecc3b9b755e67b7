"""A rank that was written from docs/protocol.md alone sums beside real ranks."""

import pytest

from harness import UNCOMPRESSED
from minimal_rank import CONTRIBUTION, RESULT, UINT8, Rank

COUNTS = [100_000, 5, 16_384, 16_385, 2_000_000]


class LossyRank(Rank):
    """It loses the first contribution of some blocks, and the first result of others."""

    def __init__(self, rank, size):
        super().__init__(rank, size)
        self.lost = set()

    def loses(self, header, kind, remainder):
        packet = kind, header.lane, header.sequence
        if header.kind != kind or header.sequence % 400 != remainder or packet in self.lost:
            return False
        self.lost.add(packet)
        return True

    def transmit(self, header, payload, address):
        if not self.loses(header, CONTRIBUTION, 296):
            super().transmit(header, payload, address)

    def on_reply(self, header, payload):
        if not self.loses(header, RESULT, 299):
            super().on_reply(header, payload)


def ramp(count, factor=1):
    """Below 2^24 elements, this is the actor's vector for `huge`, times the factor."""
    return (bytes(i * factor % 256 for i in range(256)) * (count // 256 + 1))[:count]


@pytest.mark.parametrize(("kind", "place", "threads"), [(Rank, 2, 1), (LossyRank, 1, 2)])
def test_it_sums_with_real_ranks(cluster, kind, place, threads):
    aggregator = cluster.aggregator("--threads", threads)
    script = " ".join(f"huge={count}" for count in COUNTS) + " leave"
    others = [0, 3 - place]
    job = cluster.job(3, script, [aggregator], claims=others, NETFOLD_JOB="mixed", **UNCOMPRESSED)
    with kind(place, 3) as rank:
        rank.join(aggregator.address, cluster.key, "mixed")
        for count in COUNTS:
            assert rank.sum(ramp(count), UINT8) == ramp(count, 3)
        rank.leave()
    job.succeed()
    assert aggregator.folded() == 3 * sum(COUNTS)
    if kind is LossyRank:
        assert {packet[0] for packet in rank.lost} == {CONTRIBUTION, RESULT}
