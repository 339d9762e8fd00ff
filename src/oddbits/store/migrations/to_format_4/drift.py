"""Migrations of the past batches of `drift`."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration("batch-history", "batch-history", select_tag=lambda _: "legacy.drift.exact-history")
]
