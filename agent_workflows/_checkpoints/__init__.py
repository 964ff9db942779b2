"""Codec, history, manager and the store interface."""
