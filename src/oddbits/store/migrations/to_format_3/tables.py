"""Migrations of the table kind and its models."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration(
        "oddbits.kinds.table.columns.Number",
        "column.number",
        renamed={"step": "resolution", "blanks": "missing_tokens"},
        added={"salt": "", "sentinels": (), "has_bounds": False, "magnitudes": ()},
    ),
    Migration(
        "oddbits.kinds.table.columns.Category",
        "column.category",
        renamed={"words": "categories", "gaps": "has_missing"},
        added={"salt": ""},
    ),
    Migration(
        "oddbits.kinds.table.columns.Date",
        "column.date",
        added={
            "missing_tokens": (),
            "salt": "",
            "sentinels": (),
            "time_zone": "UTC",
            "inverts_gmt_offsets": True,
        },
    ),
    Migration(
        "oddbits.kinds.table.schema.Schema",
        "schema",
        renamed={
            "named": "has_header",
            "unused": "excluded_columns",
            "optional": "nullable_columns",
        },
        added={
            "is_decimal_explicit": False,
            "separator": None,
            "sheet": None,
            "overridden_columns": [],
            "time_column": None,
            "batch_column": None,
            "discrete_features": [],
        },
    ),
    Migration("oddbits.kinds.table.kind.Table", "kind.table"),
]
