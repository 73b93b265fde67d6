"""A run as a list of pure stages. The aggregator, a node and a site's own baseline all run it."""
