#!/usr/bin/env python3
"""An algorithm for the planner: a star at each place that may fold, with shares by its links.

    netfold plan star:hosts=6,spares=2 --compare --algo exec:examples/stars.py

It reads the topology as JSON and prints a plan. netfold checks that, and works out its rates.
"""

import json
import sys
from typing import Any

Json = dict[str, Any]


def ingress(node: Json, links: list[Json]) -> float:
    own = [link for link in links if node["name"] in (link["a"], link["b"])]
    free: float = sum(link["rate_bps"] - link["load_bps"] for link in own)
    return min(free, (node["agg"] or {}).get("rate_bps") or free)


def plan_job(job: Json, topology: Json) -> Json:
    nodes = {node["name"]: node for node in topology["nodes"]}
    aggregators = [name for name, node in nodes.items() if node["agg"] is not None]
    roots = job["servers"] or aggregators or job["workers"]
    rates = {root: ingress(nodes[root], topology["links"]) for root in roots}
    trees = [
        {
            "share": rate / sum(rates.values()),
            "parents": {worker: root for worker in job["workers"] if worker != root},
        }
        for root, rate in rates.items()
    ]
    return {"name": job["name"], "trees": trees}


def main() -> None:
    topology = json.load(sys.stdin)
    jobs = [plan_job(job, topology) for job in topology["jobs"]]
    json.dump({"version": 1, "jobs": jobs}, sys.stdout)


if __name__ == "__main__":
    main()
