"""The actor of a remote agent: a cached table, and batches sent in the background."""
