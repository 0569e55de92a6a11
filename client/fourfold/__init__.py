"""The Python client of fourfold."""

__version__ = "0.1.0"
