"""Vector I/O: read footprints and labels, and write the GeoPackage with its QGIS styles."""
