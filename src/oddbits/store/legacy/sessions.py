"""The session encoding of format 3."""

from dataclasses import dataclass

from oddbits.kinds.log.masking import MaskRules
from oddbits.kinds.session.records import SessionReader
from oddbits.store.legacy.logs import ReleasedParser


@dataclass(eq=False)
class ReleasedSessionReader(SessionReader, tag="legacy.sessions.reader"):
    parser_type = ReleasedParser
    orders_by_time = False
    mask_rules = MaskRules(masks_hosts=True, masks_statuses=False)
