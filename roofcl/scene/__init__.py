"""Convert the user's imagery and footprints into chips or predictions."""
