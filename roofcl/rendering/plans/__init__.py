"""The geometry of random buildings, and of their footprints."""
