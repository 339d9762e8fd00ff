"""Migration of the detector's record of its calibration."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration(
        "detector",
        "detector",
        added={"planted_p_values": {}},
        convert=lambda state: state | {"is_time_ordered": state["backtest_p_values"] is not None},
    ),
]
