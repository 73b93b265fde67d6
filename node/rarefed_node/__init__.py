"""The node: runs inside a hospital, next to its data."""
