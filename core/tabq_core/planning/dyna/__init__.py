"""Dyna for continuous states: a model is fitted to stored transitions, and tile values are learned by simulating it."""
