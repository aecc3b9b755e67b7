"""Benchmarks of the MPI shim."""
