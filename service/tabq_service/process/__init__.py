"""The launcher, gunicorn's master and the private Redis."""
