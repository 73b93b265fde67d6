"""The `rarefed` command. Numeric libraries load only inside commands that need them."""
