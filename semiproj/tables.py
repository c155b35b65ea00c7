"""Tables of text. statsmodels lays them out; here every cell is escaped, so a label stays text."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Sequence

import numpy as np
from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

LATEX = str.maketrans(
    {char: "\\" + char for char in "&%#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "$": r"\${}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
LEAST_WIDTH = 78  # characters, as in statsmodels' summaries


def number(value: float, digits: int = 4) -> str:
    """Significant digits, so that a tiny coefficient does not print as zero."""
    if np.isnan(value):
        return "-"
    if 10**digits <= abs(round(value, 1)) + 0.5 < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def p_value(value: float) -> str:
    if np.isnan(value):
        return "-"
    if value >= 0.001:
        return f"{value:.3f}"
    return f"{value:.1e}" if value >= 1e-300 else "<1e-300"


def coefficient_header(use_t: bool, alpha: float, first: str = "coef") -> list[str]:
    letter = "t" if use_t else "z"
    return ["", first, "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def coefficient_row(name: str, figures: Sequence[float]) -> list[str]:
    estimate, error, statistic, pvalue, lower, upper = figures
    ratio = "-" if np.isnan(statistic) else f"{statistic:.3f}"
    return [
        name,
        number(estimate),
        number(error),
        ratio,
        p_value(pvalue),
        number(lower),
        number(upper),
    ]


def text_table(rows: list[list[str]], header: list[str] | None = None) -> SimpleTable:
    """With no header, the columns are names and values in turn."""
    aligns = "lr" * (len(rows[0]) // 2)  # pairs of a name and a value
    if header is not None:
        aligns = "l" + "r" * (len(header) - 1)
    table = SimpleTable(rows, header, data_aligns=aligns, header_align="r")
    if header is not None:
        table[0][0].datatype = "stub"
    return table


def _escaped(table: SimpleTable, escape: Callable[[str], str]) -> SimpleTable:
    cells = [[escape(str(cell)) for cell in row] for row in table.data]
    return text_table(cells[1:], cells[0]) if table[0].datatype == "header" else text_table(cells)


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_number = re.fullmatch(r"-[\d.e+-]*|-inf", cell)
    return "'" + cell if re.match(r"\s*[=+@-]", cell) and not is_number else cell


class Summary(summary.Summary):
    """A statsmodels summary: print it, show it in a notebook, or export it.

    Attributes
    ----------
    title : str
    tables : list of SimpleTable
        What is printed, so changing them changes the output.
    extra_txt : str
        The notes, one to a line.

    Examples
    --------
    >>> res.summary().as_csv().splitlines()[0]
    'Density Ratio Model Results'
    """

    def __init__(self, title: str, tables: list[SimpleTable], notes: list[str]) -> None:
        super().__init__()
        self.title = title
        self.tables = tables
        self.extra_txt = "\n".join(notes)

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes after the model's own, one for each string of `etext`."""
        self.extra_txt = "\n".join([*self._notes, *etext])

    @property
    def _notes(self) -> list[str]:
        return (self.extra_txt or "").splitlines()

    def as_text(self) -> str:
        """The summary as plain text."""
        widths = [np.char.str_len(np.array(table.data, str)).max(0) for table in self.tables]
        total = max([LEAST_WIDTH, *(each.sum() + 2 * len(each) - 2 for each in widths)])
        lines = [self.title.center(total).rstrip()]
        for table, own in zip(self.tables, widths, strict=True):
            # Stretch every table to one width, by its columns of figures.
            figures = np.arange(1, len(own), 1 if table[0].datatype == "header" else 2)
            spare = total - own.sum() - 2 * len(own) + 2
            own[figures] += spare // len(figures)
            own[figures[0]] += spare % len(figures)
            text = table.as_text(colwidths=own.tolist(), colsep="  ", table_dec_below="")
            lines += text.splitlines()
        lines += ["=" * total, *(textwrap.fill(note, total) for note in self._notes)]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """The summary as HTML."""
        lines = [
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p><strong>{html.escape(self.title)}</strong></p>",
            *(_escaped(table, html.escape).as_html() for table in self.tables),
            *(f"<p>{html.escape(note)}</p>" for note in self._notes),
            "</div>",
        ]
        return "\n".join(lines)

    def as_latex(self) -> str:
        """The summary as LaTeX. It needs the booktabs package, as statsmodels' tables do."""

        def escape(text: str) -> str:
            return text.translate(LATEX)

        tables = (_escaped(t, escape).as_latex_tabular(False, replacements={}) for t in self.tables)
        body = [r"\begin{center}", rf"\textbf{{{escape(self.title)}}}", *tables, r"\end{center}"]
        return "\n\n".join([*body, *map(escape, self._notes)])

    def as_csv(self) -> str:
        """The summary as comma-separated values."""
        rows: list[list[object]] = [[self.title]]
        for table in self.tables:
            rows += [[], *table.data]
        rows.append([])
        rows += [[note] for note in self._notes]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in rows:
            writer.writerow([_inert(str(cell)) for cell in row])
        return text.getvalue()

    def __repr__(self) -> str:
        return self.as_text()
