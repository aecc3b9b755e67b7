"""Benchmarks of the NCCL plugin."""
