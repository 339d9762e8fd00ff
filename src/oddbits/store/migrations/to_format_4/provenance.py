"""The provenance of a detector, which older files do not record."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [Migration("detector", "detector", added={"provenance": {}})]
