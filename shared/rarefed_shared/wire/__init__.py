"""How things travel: tensors, fixed-point sums, invitations and link settings."""
