"""`make bench`: speed as ratios within one run, and accuracy against pooled models."""
