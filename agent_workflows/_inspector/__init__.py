"""The inspector: one page, and the API behind it. Built on public names alone."""
