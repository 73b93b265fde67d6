"""Version 1 of the protocol. Run `make proto` after changing a .proto file."""
