"""The interface that every agent has, and the agents and actors that run in this process."""
