"""Estimate the map's accuracy from a random sample of its roofs."""
