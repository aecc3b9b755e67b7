"""Benchmarks of plans and circuit schedules."""
