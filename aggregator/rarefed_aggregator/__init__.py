"""The aggregator: runs the federation and serves the control plane."""
