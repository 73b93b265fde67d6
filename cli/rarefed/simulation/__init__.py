"""A whole federation on one machine."""

FATAL = "fatal"  # the code in a child's log of the error that stopped it
