"""Learning from logs and saved tables."""
