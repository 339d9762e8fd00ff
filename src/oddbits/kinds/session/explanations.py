"""The reason for a flagged session."""

from collections.abc import Callable

from oddbits.core.finding import Finding
from oddbits.kinds.session.encoding import BOUNDARY, UNKNOWN_EVENT, Violation

EXTRA, MISSING = 'extra event "{column}"', 'missing event "{column}"'


def describe_violation(
    symbols: list[int], get_name: Callable[[int], str], type_: int, a: int, b: int, bound: int
) -> Finding:
    """Describe a row of the `violation` statistic for the session that has `symbols`.

    The `column` of the finding is an event, and its `value` is that event's count.
    """
    first, second, count = get_name(a), get_name(b), symbols.count(a)
    match type_:
        case Violation.RARE if a == UNKNOWN_EVENT:
            return Finding("unseen", EXTRA + ": not seen in training", first, count)
        case Violation.RARE:
            return Finding("rare", EXTRA + ": rare in training", first, count)
        case Violation.TOO_MANY:
            template = EXTRA + ": count {value:,}, usually at most {high:,}"
            return Finding("high", template, first, count, high=bound)
        case Violation.TOO_FEW if count:
            template = MISSING + ": count {value:,}, usually at least {low:,}"
            return Finding("low", template, first, count, low=bound)
        case Violation.TOO_FEW:
            return Finding("missing", MISSING, first, 0)
        case Violation.UNEQUAL:
            template = MISSING + ': count {value:,}, against {expected:,} of "{other}"'
            value = symbols.count(b)
            return Finding("low", template, second, value, expected=count, details={"other": first})
        case Violation.IMPLIED:
            template = MISSING + ', which usually accompanies "{other}"'
            return Finding("missing", template, second, 0, details={"other": first})
        case Violation.PRECEDENCE:
            template = 'unusual order: "{column}" before "{other}"'
            return Finding("order", template, first, details={"other": second})
        case Violation.TRANSITION if a == BOUNDARY:
            return Finding("order", 'unusual order: starts with "{column}"', second)
        case Violation.TRANSITION if b == BOUNDARY:
            return Finding("order", 'unusual order: ends with "{column}"', first)
        case Violation.TRANSITION:
            template = 'unusual order: "{column}" directly after "{other}"'
            return Finding("order", template, second, details={"other": first})
    return Finding("unfamiliar", "unusual sequence of events, although no invariant is violated")
