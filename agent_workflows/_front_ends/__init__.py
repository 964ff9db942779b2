"""What the command line, the inspector and AG-UI all need to know of a session. Built on public names alone.

Nothing here imports a web server or a terminal library.
"""
