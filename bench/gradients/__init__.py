"""Compression, measured on real gradients."""
