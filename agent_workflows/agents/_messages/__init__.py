"""What is said: contents, messages, responses, and the streams and events that carry them."""
