"""The loops that run agents in Gymnasium and PettingZoo environments."""
