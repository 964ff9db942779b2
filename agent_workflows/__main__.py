"""`python -m agent_workflows` is the `agent-workflows` command."""

from agent_workflows._cli import main

if __name__ == "__main__":
    main()
