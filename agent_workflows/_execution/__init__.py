"""The environment interface, runs, and the in-process driver."""
