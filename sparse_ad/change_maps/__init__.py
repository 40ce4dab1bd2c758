"""Maps of what has changed between two images of one place."""
