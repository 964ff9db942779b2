"""The inspector: one page, and the API behind it. Built on public names alone.

The command line shares `actions`, `answers` and `failures`, so nothing here imports the web server for it.
"""
