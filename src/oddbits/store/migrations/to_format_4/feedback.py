"""A detector of an earlier format has no feedback."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [Migration("detector", "detector", added={"feedback": None})]
