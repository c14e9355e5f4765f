"""A user's own model, which a recipe describes."""
