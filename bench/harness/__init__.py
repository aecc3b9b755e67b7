"""What the benchmarks share: the lab, the peers and the report."""
