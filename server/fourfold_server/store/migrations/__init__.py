"""Bringing a store of an earlier format up to date. `steps.py` runs them, and each has a file."""
