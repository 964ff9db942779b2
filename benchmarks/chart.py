"""Draws the side-by-side workloads as an SVG, with one panel of bars for each."""

from html import escape

from benchmarks.catalog import COMPARISONS, ENGINES, NEVER_SYNCS, PEERS, Job
from benchmarks.results import Results
from benchmarks.tables import duration

MARGIN, HEADER, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW = 20, 44, 440, 150, 200, 20

# It has a background of its own, because a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-size: 13px; font-weight: 600 }
.page { fill: #ffffff } .ours { fill: #0969da } .peer { fill: #8c959f } .floor { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""


def _bars(results: Results, workload: str) -> list[Job]:
    peers = sorted(filter(None, (results.fastest(workload, peer) for peer in PEERS)), key=results.median)
    jobs = [results.ours(workload), results.ours(workload, "trio"), *peers, results.fastest(workload, "floor")]
    return [job for job in jobs if job is not None]


def _panel(results: Results, jobs: list[Job], left: int, top: int) -> list[str]:
    title = COMPARISONS[jobs[0].workload].title.format(jobs[0].size)
    parts = [f'<text class="title" x="{left}" y="{top + 12}">{escape(title)}</text>']
    longest = max(map(results.median, jobs))
    for row, job in enumerate(jobs, 1):
        x, y, width = left + LABEL_WIDTH, top + row * ROW + 2, max(1, BAR_WIDTH * results.median(job) / longest)
        kind = "peer" if job.engine in PEERS else job.engine
        label = job.title if kind == "ours" else ENGINES[job.engine].title
        parts += [
            f'<text x="{x - 8}" y="{y + 11}" text-anchor="end">{escape(label)}</text>',
            f'<rect class="{kind}" x="{x}" y="{y}" width="{width:.1f}" height="13" rx="1"/>',
            f'<text x="{x + width + 6:.1f}" y="{y + 11}">{duration(results.median(job))}</text>',
        ]
    return parts


def svg(results: Results) -> str:
    panels = [jobs for name in COMPARISONS if name in results.workloads and (jobs := _bars(results, name))]
    caption = "Median time, each peer in its fastest configuration. Each panel has its own scale. " + NEVER_SYNCS
    parts, top = [f'<text x="{MARGIN}" y="{MARGIN + 8}">{caption}</text>'], HEADER
    for index in range(0, len(panels), 2):
        pair = panels[index : index + 2]
        for column, jobs in enumerate(pair):
            parts += _panel(results, jobs, MARGIN + column * PANEL_WIDTH, top)
        top += (max(map(len, pair)) + 2) * ROW
    width = 2 * (MARGIN + PANEL_WIDTH)
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}">',
        f"<title>{caption}</title><style>{STYLE}</style>",
        f'<rect class="page" width="{width}" height="{top}" rx="6"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
