"""Benchmarks: each feature beside a peer or a floor, in the same run."""
