"""Measurements of accuracy and speed. Run them in the checkout, as `python -m benchmarks.NAME`."""
