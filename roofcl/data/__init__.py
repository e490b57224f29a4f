"""Training data: chips, labels, checks, rendered roofs and augmentations."""
