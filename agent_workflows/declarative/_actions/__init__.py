"""The kinds of action, in files by family."""
