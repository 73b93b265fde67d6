"""The steps of a run. Each module holds one kind whole: its work, and what leaves of it."""
