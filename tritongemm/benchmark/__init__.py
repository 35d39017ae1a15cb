"""Checks our products against float64 and times them beside torch's. docs/benchmark.md has the method."""
