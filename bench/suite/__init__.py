"""Builds and runs the benchmarks, and judges their figures."""
