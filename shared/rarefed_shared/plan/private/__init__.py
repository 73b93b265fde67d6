"""The stages of a run under differential privacy. They see only noisy sums.

train:    counting → tabulating → descending → gauging → scoring
validate: counting → gauging → scoring
describe: counting → tabulating
"""
