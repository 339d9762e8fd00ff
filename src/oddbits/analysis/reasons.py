"""The names under which flags with similar reasons are grouped."""

from collections.abc import Sequence

from oddbits.core.finding import Finding
from oddbits.core.kind import Kind
from oddbits.core.result import Result


def name_groups(result: Result, kind: Kind) -> list[str]:
    """Return the group of each flag in `result`: its template, or else its types of change."""
    has_templates = result.event_key is not None and not kind.merges_records
    keys = result.event_key if has_templates else [""] * len(result)
    return [
        key if key and isinstance(key, str) else summarize_findings(findings)
        for key, findings in zip(keys, result.findings, strict=True)  # type: ignore[arg-type]
    ]


def summarize_findings(findings: Sequence[Finding]) -> str:
    """Return the columns and the types of change, without any value.

    >>> summarize_findings([Finding("low", "", "price", 1), Finding("high", "", "age", 130)])
    'age: high; price: low'
    """
    names = set()
    for finding in findings:
        columns, change = ", ".join(sorted(get_columns(finding))), finding.change.replace("_", " ")
        names.add(f"{columns}: {change}" if columns else change)
    return "; ".join(sorted(names)) or "other"


def get_columns(finding: Finding) -> Sequence[str]:
    """Return the columns that `finding` is about."""
    if finding.column is not None:
        return [str(finding.column)]
    is_combination = finding.change == "combination" and isinstance(finding.value, list | tuple)
    return list(map(str, finding.value)) if is_combination else []
