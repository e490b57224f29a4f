"""Raster processing: open a mosaic, then frame, extract and store each building's chip."""
