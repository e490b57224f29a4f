"""Active learning on cached embeddings: suggestions and order, updated after each annotation."""
