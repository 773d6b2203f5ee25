"""Kernels written from an expression. Their derivatives are such kernels again."""
