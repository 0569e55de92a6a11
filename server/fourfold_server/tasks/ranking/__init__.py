"""Ranked lists, whose items are judged by relevance."""
