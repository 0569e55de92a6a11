"""Responses as tables for people. Each view only arranges what the server computed."""
