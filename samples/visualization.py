"""Draws the workflow of map_reduce.py, which must lie beside this file, as Mermaid and as DOT."""

from map_reduce import build_workflow


def main() -> None:
    workflow = build_workflow()
    print("--- Mermaid: paste it into a Markdown block marked `mermaid` ---")
    print(workflow.to_mermaid_string())
    print("--- DOT: give it to `dot -Tsvg` ---")
    print(workflow.to_dot_string())


if __name__ == "__main__":
    main()
