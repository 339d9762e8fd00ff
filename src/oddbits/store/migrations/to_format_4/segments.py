"""A detector of an earlier format has no segments."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [Migration("detector", "detector", added={"segmentation": None})]
