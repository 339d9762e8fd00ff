"""Scores that format 3 holds only if an older file was saved again."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [Migration("score.in-sample-combination", "legacy.scores.in-sample-combination")]
