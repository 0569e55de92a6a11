"""Two classes and one score."""
