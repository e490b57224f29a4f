"""Build the model that ships in the package."""
