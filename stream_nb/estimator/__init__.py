"""The model for Python programs: a River classifier."""
