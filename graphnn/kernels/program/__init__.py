"""The engine: programs of expressions, and the kernels that are generated from them."""
