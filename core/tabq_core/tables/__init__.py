"""An agent's table in memory, and acting and learning on it."""
