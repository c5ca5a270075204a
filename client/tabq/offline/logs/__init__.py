"""Parses a log file or DataFrame into columns of transitions."""
