"""An evaluation's report as text for a terminal, and as HTML for a notebook."""

import html
from typing import TYPE_CHECKING

from lucky_local._core.formatting import aligned, cost_text, count, dollars, safe, short
from lucky_local._evaluation import verdict

if TYPE_CHECKING:
    from lucky_local._evaluation.runner.report import EvaluationReport

_HEADERS = ("SCORE", "MEAN", "95% INTERVAL", "CASES", "FAILED")
_IS_NUMBER = (False, True, False, True, True)
_WHY_STOPPED = {
    "budget": "Stopped: the budget is spent. The same call goes on from here.",
    "failures": "Stopped: every case so far has failed.",
    "decided": "Stopped early: the verdict is certain. The means are of the cases so far.",
}


def as_text(report: "EvaluationReport") -> str:
    table = aligned([_HEADERS, *_table(report)], _IS_NUMBER) if report.scores else []
    parts = [[_headline(report)], table, _comparison(report), _remarks(report)]
    return safe("\n\n".join("\n".join(lines) for lines in parts if lines))


def as_html(report: "EvaluationReport") -> str:
    def tags(tag: str, texts: list[str] | tuple[str, ...]) -> str:
        return "".join(f"<{tag}>{html.escape(safe(text))}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tags('td', row)}</tr>" for row in _table(report))
    table = f"<table><thead><tr>{tags('th', _HEADERS)}</tr></thead><tbody>{body}</tbody></table>"
    paragraphs = tags("p", [*_comparison(report), *_remarks(report)])
    # These classes keep Jupyter from reading two dollar signs as a formula.
    start = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{start}{tags('b', [_headline(report)])}{table if body else ''}{paragraphs}</div>"


def _headline(report: "EvaluationReport") -> str:
    text = f"{report.title}: {count(report.cases, 'case')}. Ran {report.ran:,}"
    text += f" ({report.failed:,} failed)" if report.failed else ""
    text += f", reused {report.reused:,}."
    if report.usd_cost or report.unknown_cost_calls:
        cost = cost_text(report.usd_cost, report.estimated_usd_cost, report.unknown_cost_calls)
        scoring = f", of it {dollars(report.scorer_usd_cost)} for scoring"
        text += f" Cost: {cost}{scoring if report.scorer_usd_cost else ''}."
    return text


def _table(report: "EvaluationReport") -> list[tuple[str, ...]]:
    return [
        (
            name,
            "-" if summary.mean is None else f"{summary.mean:,.3f}",
            "{:,.3f} to {:,.3f}".format(*summary.interval) if summary.interval else "-",
            f"{summary.cases:,}",
            f"{summary.failed:,}",
        )
        for name, summary in report.scores.items()
    ]


def _comparison(report: "EvaluationReport") -> list[str]:
    if (found := report.comparison) is None:
        return []
    baseline, version = (side.name or short(side.wf_version_id) for side in (found.a, found.b))
    mean = "" if found.a.mean_score is None else f" (mean {found.a.mean_score:,.3f})"
    p_value = f"p = {found.p_value:.3g}" if found.p_value else "p < 1e-300"
    split = f" ({found.split})" if found.split else ""
    counts = (
        f"Against {baseline}{mean}, by {found.metric} on {count(found.cases, 'case')}{split}: "
        f"won {found.won:,}, lost {found.lost:,}, tied {found.tied:,}; {p_value}."
    )
    lines = [counts, *verdict.lines(found, baseline, version)]
    for label, side in ((baseline, found.a), (version, found.b)):
        if side.unmatched:
            lines.append(
                f"Left out: {count(side.unmatched, 'case')} for which only {label} has a result."
            )
    return lines


def _remarks(report: "EvaluationReport") -> list[str]:
    return [*([_WHY_STOPPED[report.stopped]] if report.stopped else []), *report.notes]
