"""Choosing cells and summing them."""
