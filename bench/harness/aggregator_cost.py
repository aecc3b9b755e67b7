"""Runs `netfold bench --json` as rank 0 in the lab, and adds what it cost the aggregator."""

import http.client
import json
import subprocess
import sys
import time

IDLE_SECONDS = 2
CPU = "process_cpu_seconds_total"
RESIDENT = "process_resident_memory_bytes"


def metrics() -> dict[str, float]:
    connection = http.client.HTTPConnection("switch", 9411, timeout=60)
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def main() -> None:
    before = metrics()
    resident = reserved = 0.0
    with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as bench:
        while bench.poll() is None:
            now = metrics()
            resident = max(resident, now[RESIDENT])
            reserved = max(reserved, now["netfold_memory_bytes"])
            time.sleep(0.25)
        output = bench.communicate()[0]
    if bench.returncode != 0:
        sys.exit(1)
    after = metrics()
    time.sleep(IDLE_SECONDS)
    report = json.loads(output)
    report["aggregator"] = {
        "cpu_seconds": after[CPU] - before[CPU],
        "idle_cpu_share": (metrics()[CPU] - after[CPU]) / IDLE_SECONDS,
        "resident_growth_bytes": resident - before[RESIDENT],
        "reserved_bytes": reserved,
        **{
            name: after[f"netfold_{name}_total"]
            for name in ("folded_bytes", "result_bytes", "resent_bytes")
        },
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
