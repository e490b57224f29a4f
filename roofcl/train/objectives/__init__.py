"""Training objectives. Each builds batches and computes their loss."""
