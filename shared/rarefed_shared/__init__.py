"""What the aggregator and the nodes must agree on."""
