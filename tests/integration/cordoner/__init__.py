"""A package, so that the cluster stops when these tests end."""
