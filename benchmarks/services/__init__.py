"""Compare imagery read from tile services with the file that they serve."""
