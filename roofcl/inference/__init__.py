"""Classification and evaluation of chips. On a CPU this requires neither torch nor GDAL."""
