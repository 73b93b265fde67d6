"""The node's connection to the aggregator."""
