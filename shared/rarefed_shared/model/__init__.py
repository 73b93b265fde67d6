"""The risk model: its inputs, network, calibration and file."""
