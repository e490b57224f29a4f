"""The implementations that the benchmarks compare: roofcl and its baselines."""
