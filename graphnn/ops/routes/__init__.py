"""The ways to run a call, and the table that chooses between them."""
