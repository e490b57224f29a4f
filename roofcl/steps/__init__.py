"""The public functions, one per module."""
