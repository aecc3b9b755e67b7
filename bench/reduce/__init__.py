"""Benchmarks of the codecs."""
