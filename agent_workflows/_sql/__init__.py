"""Transactions on SQLite and PostgreSQL from async code, and the checkpoint table that they share."""
