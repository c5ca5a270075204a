"""Agents on the service, and the HTTP transport to it."""
