"""Reading formulas and hypotheses with patsy, and refusing those that do not mean what they say."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import patsy

from ..blocks import Array
from ..exceptions import InputError, listing

QUOTING = "Write a column with an odd name as Q('name')."

# What users of R type, and what does that here.
R_SPELLINGS = {
    **{name: f"Write np.{name}(x)." for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    "factor": "Write C(x).",
    "poly": "Write x + I(x**2).",
    "ns": "Write cr(x, df=4).",
    "rcs": "Write cr(x, df=4).",
    "offset": "There are no offsets. Enter it as a covariate.",
}

GROUPING = r"""(?:[^\W\d]\w*|C\(\s*\w+\s*\)|Q\(\s*(?:'[^']*'|"[^"]*")\s*\))"""
SITE_TERM = re.compile(
    rf"(?<=[~+])\s*\(\s*1\s*\|\s*({GROUPING}(?:\s*[:/]\s*{GROUPING})*)\s*\)\s*(?=[+-]|$)"
)


@contextmanager
def reported(what: str, cure: str = "") -> Iterator[None]:
    """Turn patsy's errors into the package's own."""
    try:
        yield
    except (patsy.PatsyError, SyntaxError) as error:
        cause = error.__cause__
        if isinstance(cause, InputError):
            raise cause from None
        reason = str(cause or getattr(error, "message", error))
        raise InputError(f"{what}: {reason}. {cure}".strip()) from error


def factor_codes(terms: Iterable[patsy.Term]) -> list[str]:
    return list(dict.fromkeys(factor.code for term in terms for factor in term.factors))


def _sides(formula: str) -> tuple[list[patsy.Term], list[patsy.Term]]:
    with reported(f"Cannot read the formula {formula!r}", QUOTING):
        description = patsy.ModelDesc.from_formula(formula)
    return description.lhs_termlist, [term for term in description.rhs_termlist if term.factors]


def _has_false_power(formula: str, codes: list[str]) -> bool:
    """Whether it has a y**2 or y*y that patsy reads as y."""
    if not re.search(r"[*:]", formula):
        return False
    for code in codes:
        spaced = r"\s*".join(map(re.escape, code.replace(" ", "")))
        power = rf"(?<![\w.])({spaced})\s*(\*\*\s*\d+|[*:]\s*{spaced})(?![\w.(])"
        for match in re.finditer(power, formula):
            without = formula[: match.end(1)] + formula[match.end() :]
            if _sides(without) == _sides(formula):
                return True
    return False


def parse(formula: str) -> tuple[list[patsy.Term], list[patsy.Term]]:
    """The terms on the left, and those on the right without the intercept, in the order typed."""
    if re.search(r"\^\s*\d", re.sub(r"'[^']*'|\"[^\"]*\"", "", formula)):
        raise InputError(
            f"In {formula!r}, ^ is no power. Write a square as I(y**2), and all pairs of terms as "
            "(a + b)**2."
        )
    left, right = _sides(formula)
    if _has_false_power(formula, factor_codes(left + right)):
        raise InputError(
            f"In a formula, y**2 and y*y are no powers. Write that in {formula!r} as I(y**2)."
        )
    return left, right


def site_terms(formula: str) -> dict[str, list[str]]:
    """Each random term's name, and the factors whose combinations are its sites.

    As in lme4, (1 | a / b) stands for (1 | a) and (1 | a:b).
    """
    found = {}
    for grouping in SITE_TERM.findall(formula):
        for term in _sides(grouping)[1]:
            parts = [re.sub(r"^C\((.*)\)$", r"\1", factor.code) for factor in term.factors]
            found[f"(1 | {':'.join(parts)})"] = [f"C({part})" for part in parts]
    return found


def _refuse_bars(codes: list[str]) -> None:
    for code in codes:
        outer = re.sub(r"'[^']*'|\"[^\"]*\"", "", code)
        while (shorter := re.sub(r"\([^()]*\)|\[[^][]*\]", "", outer)) != outer:
            outer = shorter
        if "|" in outer:
            raise InputError(
                f"Cannot fit {code!r}: a random slope, or any other term with a bar, is not "
                "supported. Write sites as a term of their own, + (1 | site), + (1 | a / b) or "
                f"+ (1 | a:b); and a logical or as I(a | b). {QUOTING}"
            )


def parse_model(formula: Any) -> tuple[list[str], list[patsy.Term]]:
    """The code of each response, and the terms of the design but for the sites."""
    left, right = parse(SITE_TERM.sub(" 1 ", formula)) if isinstance(formula, str) else ([], [])
    if not left:
        raise InputError(
            "The formula must have the response on its left, as in 'y ~ C(group)', "
            f"not {formula!r}."
        )
    _refuse_bars(factor_codes(right))
    responses = factor_codes(left)
    typed = re.sub(r"[\s()]", "", formula)
    if not typed.startswith(re.sub(r"[\s()]", "", "+".join(responses)) + "~"):
        raise InputError(
            "Join several responses with +, and write arithmetic on one inside I(), as in "
            "I(post - pre)."
        )
    return responses, right


def _respaced(text: str, names: list[str]) -> str:
    """patsy respaces code, so a hypothesis typed with I(y**2) must match I(y ** 2)."""
    for name in sorted(names, key=len, reverse=True):
        if name in text:
            continue
        for typed in re.findall(r"\s*".join(map(re.escape, name.replace(" ", ""))), text):
            if typed not in names:
                text = text.replace(typed, name)
    return text


def linear_constraint(hypothesis: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q of R @ params = q, from a string, a matrix, a pair (R, q) or a dict."""
    if isinstance(hypothesis, str):
        hypothesis = _respaced(hypothesis, names)
    elif isinstance(hypothesis, list) and all(isinstance(item, str) for item in hypothesis):
        hypothesis = [_respaced(item, names) for item in hypothesis]
    try:
        constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read the hypothesis ({getattr(error, 'message', error)}). Give a matrix with "
            f"{len(names)} columns, or equations in {listing(names)}."
        ) from error
    return constraint.coefs, constraint.constants[:, 0]
