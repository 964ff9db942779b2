"""Keeps a long conversation within a model's context window."""
