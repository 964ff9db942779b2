"""Clients of OpenAI's two APIs. Requests and answers are translated apart from all I/O."""
