"""One reader for each kind of source. Each gives a Table, and knows nothing of studies."""
