"""Networks, model files and device selection."""
