"""Find, open and read imagery as 8-bit RGB with a mask of missing pixels."""
