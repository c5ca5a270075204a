"""Settings, states and transitions, and their validation. Needs neither NumPy nor numba."""
