"""Local training: batches, and the two engines that take steps on them."""
