"""The side of the processes that run supersteps."""
