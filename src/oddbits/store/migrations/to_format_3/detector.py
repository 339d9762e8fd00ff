"""Migrations of the detector and its calibration."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration("oddbits.core.space.Space", "space"),
    Migration("oddbits.calibration.conformal.Calibration", "calibration"),
    Migration(
        "oddbits.calibration.regions.Regions",
        "drift-baseline",
        renamed={
            "gauge": "statistic_index",
            "normal": "counts",
            "clump": "design_effect",
            "items": "sample_count",
        },
    ),
    Migration(
        "oddbits.pipeline.fitted.Fitted",
        "detector",
        renamed={
            "normal": "calibration_statistics",
            "items": "sample_count",
            "learned_from": "training_count",
            "regions": "drift_baseline",
        },
        added={
            "seed": 0,
            "encoding": None,
            "dependence": [],
            "backtest_p_values": None,
            "batch_history": None,
        },
    ),
]
