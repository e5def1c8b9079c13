"""The shortest path among mixtures. docs/mathematics.md has the method."""
