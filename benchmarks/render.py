"""Print the Markdown tables of a results file, and draw its chart."""

import argparse
from pathlib import Path

from benchmarks.chart import svg
from benchmarks.results import Results
from benchmarks.tables import markdown


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.render", description=__doc__)
    parser.add_argument("results", type=Path, help="what python -m benchmarks --json wrote")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write the chart here")
    args = parser.parse_args()
    try:
        results = Results.load(args.results)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.results}: {error}")
    if args.svg:
        args.svg.write_text(svg(results), encoding="utf-8")
    print(markdown(results), end="")


if __name__ == "__main__":
    main()
