"""Planning from stored outcomes and experience."""
