"""Benchmarks of the tools and the file readers."""
