"""Facts about each repository, read directly or kept fresh in a cache."""
