"""Benchmarks of the PyTorch backend."""
