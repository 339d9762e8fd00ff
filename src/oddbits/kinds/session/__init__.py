"""Log sessions: the records that share an id."""

from oddbits.kinds.session import event_counts, invariants, score
from oddbits.kinds.session.kind import Session

__all__ = ["Session", "event_counts", "invariants", "score"]
