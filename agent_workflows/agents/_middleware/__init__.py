"""Wrappers around an agent's runs, its model calls and its tool calls."""
