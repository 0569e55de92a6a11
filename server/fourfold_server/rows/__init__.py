"""Batches as columns: parsing them, declaring their columns, and rejecting bad rows."""
