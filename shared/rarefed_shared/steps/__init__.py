"""The steps of a run. A step's work, and what leaves of it, are in one module."""
