"""Turns requests into changes of an agent, and gets those committed exactly once."""
