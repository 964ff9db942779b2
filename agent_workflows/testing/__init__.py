"""Checks for your own stores, with any test runner."""

from agent_workflows.testing._store_check import check_checkpoint_store

__all__ = ["check_checkpoint_store"]
