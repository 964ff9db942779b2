"""One call to a model: the client's interface, its options and its prompt."""
