"""Agents, their sessions, and the loop that calls a model and its tools."""
