"""The description of a data set, and the one rule that makes it for files, frames and arrays."""
