"""Figures from rows or from sums, computed the same way at a site and for the federation."""
