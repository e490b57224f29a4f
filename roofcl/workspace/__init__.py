"""The directory that stores a job's results, and its metadata files."""
