"""Sites at scattered points, and the graphs that read a signal between them."""
