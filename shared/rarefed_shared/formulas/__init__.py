"""Formulas: criteria, derived columns and published models. None is ever run as Python."""
