"""Ready-made workflows of agents."""
