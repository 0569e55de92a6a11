"""Turns users' files into checked columns. Arrow does the parsing, a chunk at a time."""
