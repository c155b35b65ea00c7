"""All drawing. Each function takes numbers and an optional Axes, and returns the Axes.

matplotlib is imported lazily, since it is slow to load.
"""

# ruff: noqa: F401
from .densities import (
    SHOWN_SPIKE,
    bars,
    density,
    drop_far_arrows,
    fit_arrow_labels,
    has_histogram,
    histogram,
    label_points,
    probabilities,
    rug,
    show_histograms,
    trim_rugs,
)
from .estimates import (
    cdfs,
    curves_with_bands,
    numbers_at_risk,
    quantile_pairs,
    roc,
    sites,
    survival,
    visible_ticks,
)
from .partial import FEW_POINTS, SMALL_VALUES, ChartCaptions, ChartGroup, chart
from .style import (
    BULK,
    DASHES,
    ECHOES,
    MAX_INSIDE,
    axes,
    axis_scale,
    echo_curves,
    footnote,
    grid,
    label_log_axis,
    name_curves,
    needs_log_axis,
    panels,
    scale_with_zeros,
    tidy_grid,
)
from .truncation import coefficients, mise, mise_by_basis
