"""The steps of a run under differential privacy.

What a row adds to a sum follows from that row, its patient's number of rows, and public values. The
bounds hold for any values of the step, the findings and the tensors, since an aggregator that works
with a site can choose them.
"""
