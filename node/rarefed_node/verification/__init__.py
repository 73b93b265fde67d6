"""Checking every task, so that an aggregator gains nothing by being dishonest."""
