"""Models as ordered lists of pure pieces."""
