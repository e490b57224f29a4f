"""Raster files, local or remote, read through GDAL."""
