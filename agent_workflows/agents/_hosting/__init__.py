"""An agent as an executor of a workflow."""
