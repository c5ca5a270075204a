"""Everything that speaks to Redis or knows how tabq lays out its data there."""
