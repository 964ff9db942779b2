"""Executors, ports, edges, the builder, events and drawing."""
