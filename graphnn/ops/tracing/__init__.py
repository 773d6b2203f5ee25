"""Turns a message in plain torch into a kernel, or failing that into bounded chunks."""
