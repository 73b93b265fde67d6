"""Everything the aggregator remembers, in SQLite or PostgreSQL."""
