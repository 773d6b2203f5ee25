"""The `graphnn` command."""
