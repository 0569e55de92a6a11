"""Simulated traffic for `fourfold demo`."""
