"""Roof ridges, colours and planes from per-pixel slopes. Only the polygons need shapely."""
