"""What is done within each member graph of a batch."""
