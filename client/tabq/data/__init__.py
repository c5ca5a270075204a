"""Results, arrays, state mappings and their encodings."""
