"""Readers for footprints, labels and areas in any format. `open` is the entry point."""
