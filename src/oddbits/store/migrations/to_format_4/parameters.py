"""The parameters of a detector. Loading then fills in those that an older file shows."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [Migration("detector", "detector", added={"parameters": {}})]
