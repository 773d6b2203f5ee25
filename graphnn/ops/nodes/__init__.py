"""What each node does on its own."""
