"""Tables of text in four formats. Every cell is escaped, so a label cannot turn into markup or a formula."""

from __future__ import annotations

import csv
import html
import io
import re
import textwrap
from dataclasses import dataclass

import numpy as np
from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def number(value: float, digits: int = 4) -> str:
    """Significant digits, so that a tiny coefficient does not print as zero."""
    if np.isnan(value):
        return "-"
    return f"{value:.0f}" if 10**digits <= abs(round(value, 1)) + 0.5 < 1e7 else f"{value:#.{digits}g}".rstrip(".")


def p_value(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.3f}" if value >= 0.001 else f"{value:.1e}" if value else "<1e-300"


@dataclass(frozen=True)
class Block:
    """With no header, the columns are names and values in turn."""

    rows: list[list[str]]
    header: list[str] | None = None

    @property
    def lines(self) -> list[list[str]]:
        return self.rows if self.header is None else [self.header, *self.rows]

    @property
    def aligns(self) -> str:
        return "lr" * (len(self.rows[0]) // 2) if self.header is None else "l" + "r" * (len(self.header) - 1)

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.lines, strict=True)]


class Summary(summary.Summary):
    """A statsmodels summary: print it, show it in a notebook, or use `as_html`, `as_latex` or `as_csv`.

    Examples
    --------
    >>> res.summary().as_csv().splitlines()[0]
    'Density Ratio Model Results'
    """

    def __init__(self, title: str, blocks: list[Block], notes: list[str]) -> None:
        super().__init__()
        self._title, self._blocks, self._notes = title, [block for block in blocks if block.rows], notes
        self.tables = [SimpleTable(block.lines) for block in self._blocks]

    @property
    def _all_notes(self) -> list[str]:
        return self._notes + (self.extra_txt.splitlines() if self.extra_txt else [])

    def as_text(self) -> str:
        width = max(78, *(sum(block.widths) + 2 * (len(block.widths) - 1) for block in self._blocks))
        lines = [self._title.center(width).rstrip(), "=" * width]
        for block in self._blocks:
            widths = block.widths
            spare, extra = divmod(width - sum(widths) - 2 * (len(widths) - 1), block.aligns.count("r"))
            widths = [size + spare * (align == "r") for size, align in zip(widths, block.aligns, strict=True)]
            widths[1] += extra
            pads = [str.ljust if align == "l" else str.rjust for align in block.aligns]
            rows = [
                "  ".join(pad(c, w) for pad, c, w in zip(pads, row, widths, strict=True)).rstrip()
                for row in block.lines
            ]
            lines += [*rows[:1], *["-" * width] * (block.header is not None), *rows[1:], "=" * width]
        return "\n".join(lines + [textwrap.fill(note, width) for note in self._all_notes])

    def as_html(self) -> str:
        def row(cells: list[str], aligns: str, header: bool) -> str:
            tags = [("th" if header or a == "l" else "td", "left" if a == "l" else "right") for a in aligns]
            parts = (
                f'<{t} style="text-align:{a}">{html.escape(c)}</{t}>' for (t, a), c in zip(tags, cells, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        parts = ['<div class="tex2jax_ignore mathjax_ignore">', f"<p><strong>{html.escape(self._title)}</strong></p>"]
        for block in self._blocks:
            rows = (row(cells, block.aligns, cells is block.header) for cells in block.lines)
            parts += ['<table class="simpletable">', *rows, "</table>"]
        return "\n".join([*parts, *(f"<p>{html.escape(note)}</p>" for note in self._all_notes), "</div>"])

    def as_latex(self) -> str:
        """Needs the booktabs package, as statsmodels' tables do."""
        escape = str.maketrans(LATEX)
        parts = [r"\begin{center}", rf"\textbf{{{self._title.translate(escape)}}}"]
        for block in self._blocks:
            rows = [" & ".join(cell.translate(escape) for cell in row) + r" \\" for row in block.lines]
            rows[1:1] = [r"\midrule"] * (block.header is not None)
            parts += ["", rf"\begin{{tabular}}{{{block.aligns}}}", r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*parts, r"\end{center}", *("\n" + note.translate(escape) for note in self._all_notes)])

    def as_csv(self) -> str:
        def inert(cell: str) -> str:  # a spreadsheet would run it
            return "'" + cell if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-[\d.e+-]*|-inf", cell) else cell

        rows = [[self._title], *(row for block in self._blocks for row in [[], *block.lines]), []]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            map(inert, row) for row in rows + [[n] for n in self._all_notes]
        )
        return text.getvalue()

    def __repr__(self) -> str:
        return self.as_text()
