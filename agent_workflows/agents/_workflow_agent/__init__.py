"""A workflow as an agent."""
