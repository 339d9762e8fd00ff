"""The reason for a flagged session."""

from collections.abc import Callable

from oddbits.kinds.session.encoding import BOUNDARY, UNKNOWN_EVENT, Violation


def describe_violation(
    symbols: list[int], get_name: Callable[[int], str], type_: int, a: int, b: int, bound: int
) -> str:
    """Describe a row of the `violation` statistic for the session that has `symbols`."""
    first, second, count = f'"{get_name(a)}"', f'"{get_name(b)}"', symbols.count(a)
    match type_:
        case Violation.RARE:
            return (
                f"extra event {first}: {'not seen' if a == UNKNOWN_EVENT else 'rare'} in training"
            )
        case Violation.TOO_MANY:
            return f"extra event {first}: count {count:,}, usually at most {bound:,}"
        case Violation.TOO_FEW if count:
            return f"missing event {first}: count {count:,}, usually at least {bound:,}"
        case Violation.TOO_FEW:
            return f"missing event {first}"
        case Violation.UNEQUAL:
            return (
                f"missing event {second}: count {symbols.count(b):,}, against {count:,} of {first}"
            )
        case Violation.IMPLIED:
            return f"missing event {second}, which usually accompanies {first}"
        case Violation.PRECEDENCE:
            return f"unusual order: {first} before {second}"
        case Violation.TRANSITION if a == BOUNDARY:
            return f"unusual order: starts with {second}"
        case Violation.TRANSITION if b == BOUNDARY:
            return f"unusual order: ends with {first}"
        case Violation.TRANSITION:
            return f"unusual order: {second} directly after {first}"
    return "unusual sequence of events, although no invariant is violated"
