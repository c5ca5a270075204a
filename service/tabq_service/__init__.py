"""The HTTP service: Flask routes, then learning, then the Redis store."""
