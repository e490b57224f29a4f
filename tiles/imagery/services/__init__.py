"""Tiled imagery: XYZ, WMTS and WMS services, and z/x/y directories.

`xyz`, `wmts` and `wms` each convert a URL to `levels`. `zoom_selection` selects one, and `service`
reads it through `tile_cache`. GDAL's drivers are not used because they fetch whole windows, cache
in the working directory, ignore Retry-After and include the URL in errors.
"""
