"""The tables, and the transactions on them. Nothing here runs a handler."""
