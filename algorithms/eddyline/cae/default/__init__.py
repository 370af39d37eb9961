"""The default variant: a network of bounded size, for endless streams with mixed units."""
