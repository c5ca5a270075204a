"""Fits an agent to a parsed log, and reports on its policy."""
