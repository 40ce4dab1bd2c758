"""Builds an HTML page that needs no other file, no script and no network. All text is escaped here."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from sparse_ad.estimators.verdict import Finding
from sparse_ad.runtime.atomic import atomic_path

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d0d7de }
ul { list-style: none; padding: 0 }
li { margin: .4rem 0; padding: .5rem .9rem; border-left: 4px solid #57718c; background: #f3f6f9 }
li.concern { border-color: #b3540a; background: #fff4e5 }
figure { margin: 1rem 0 }
img { max-width: 100%; height: auto }
figcaption { color: #4c5560 }
table { border-collapse: collapse }
th, td { text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #e6eaef; vertical-align: top }
"""


class Page:
    """Add parts in reading order, then save."""

    def __init__(self, title: str) -> None:
        self.title = escape(title)
        self.parts = [f"<h1>{self.title}</h1>"]

    def heading(self, text: str) -> None:
        self.parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self.parts.append(f"<p>{escape(text)}</p>")

    def findings(self, findings: Iterable[Finding]) -> None:
        items = (
            f'<li class="{"concern" if is_concern else "note"}">{escape(text)}</li>' for text, is_concern in findings
        )
        self.parts.append(f"<ul>{''.join(items)}</ul>")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        def line(tag: str, cells: Sequence[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

        self.parts.append(f"<table>{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>")

    def figure(self, caption: str, draw: Callable[[list[Any]], Any], n_panels: int = 1, size: float = 4.8) -> None:
        """``draw`` is handed a list of ``n_panels`` axes, each ``size`` inches wide, laid out up to three abreast."""
        from matplotlib.figure import Figure

        columns = 2 if n_panels == 4 else min(n_panels, 3)
        rows = -(-n_panels // columns)
        figure = Figure((size * columns, 0.85 * size * rows), layout="constrained")
        draw([figure.add_subplot(rows, columns, panel + 1) for panel in range(n_panels)])
        figure.savefig(png := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
        source, text = base64.b64encode(png.getvalue()).decode(), escape(caption)
        self.parts.append(
            f'<figure><img alt="{text}" width="{size * columns * 100:.0f}" src="data:image/png;base64,{source}">'
            f"<figcaption>{text}</figcaption></figure>"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        head = (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<link rel="icon" href="data:,"><title>{self.title}</title><style>{_STYLE}</style></head><body>'
        )
        with atomic_path(path) as scratch:
            scratch.write_text("\n".join([head, *self.parts, "</body></html>\n"]), "utf-8", errors="replace")
