"""Read 3D city models as footprints: one row per building or building part."""
