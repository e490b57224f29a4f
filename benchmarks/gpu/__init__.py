"""Tests and benchmarks for a GPU node with no GDAL and no network."""
