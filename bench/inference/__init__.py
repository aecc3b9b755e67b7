"""Benchmarks of models and queries."""
