"""What both servers need to be servers: HTTP, logs and state files."""
