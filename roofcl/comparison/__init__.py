"""Compare training configurations on one split of the user's labels."""
