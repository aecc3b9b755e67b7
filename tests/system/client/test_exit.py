"""exit() while a call waits for other ranks. The timeouts are longer than a test may take."""

import signal

import pytest

from harness import eventually

pytestmark = pytest.mark.heavy  # Nothing is freed at exit, which LeakSanitizer would report.
PATIENT = {"NETFOLD_TIMEOUT": 1000, "NETFOLD_JOIN_TIMEOUT": 1000}


def test_a_signal_handler_may_exit_while_its_thread_joins(cluster):
    aggregator = cluster.aggregator()
    script = f"exit-at={signal.SIGTERM:d} hold=8 pause 0:join-another 1:pause"
    job = cluster.job(2, script, [aggregator], **PATIENT)
    job.await_pause()
    eventually(lambda: aggregator.connections() == 1)
    job.resume()
    eventually(lambda: aggregator.connections() == 2)
    job.ranks[0].terminate()
    job.expect(0)


@pytest.mark.parametrize("earlier_jobs", [0, 1])
def test_an_exit_handler_may_wait_for_a_thread_that_joins(cluster, earlier_jobs):
    aggregator = cluster.aggregator()
    script = f"0:await-joiner-at-exit {'join ' * earlier_jobs} pause 0:start-joiner pause"
    job = cluster.job(2, script, [aggregator], **PATIENT)
    job.await_pause()
    eventually(lambda: aggregator.connections() == earlier_jobs)
    job.resume()
    eventually(lambda: aggregator.connections() == earlier_jobs + 1)
    assert "the process is exiting" in job.succeed()
