"""A run as a pure state machine: no sockets, clock or global randomness."""
