"""Validated transitions as columns. Needs NumPy, and not numba."""
