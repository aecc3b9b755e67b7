"""Benchmarks of failures, sharing and scale."""
