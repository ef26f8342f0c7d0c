"""Checks and timings of the layers, shared by the command line, the tests and the benchmarks."""
