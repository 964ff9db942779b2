"""What adds to a run, and remembers it: context providers and history providers."""
