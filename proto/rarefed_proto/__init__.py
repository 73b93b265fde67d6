"""Rarefed's wire protocol."""
