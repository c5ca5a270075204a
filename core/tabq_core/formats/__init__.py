"""The export format, and the migration from earlier formats."""
