"""One dot product per edge and head, between the rows at its two ends."""
