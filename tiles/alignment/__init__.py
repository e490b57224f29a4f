"""Estimate the shift from footprints to their roofs, from the imagery alone.

`estimation` measures a sample of sites and fits a smooth displacement `field`. Chip extraction then
passes the few chips that are still misaligned to `refinement`. Both use `edge_correlation`.
"""
