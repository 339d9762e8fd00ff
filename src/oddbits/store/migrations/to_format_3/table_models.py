"""Migrations of the models of tables."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration("oddbits.numerics.embedding.Embedding", "column-encoder"),
    Migration(
        "oddbits.numerics.histograms.Histograms",
        "histograms",
        renamed={"reach": "tail_scale", "first": "column_offsets", "rarity": "surprisal"},
    ),
    Migration("oddbits.numerics.stretching.Stretch", "low-rank-linear-map"),
    Migration(
        "oddbits.numerics.stretching.Ranks",
        "quantile-transform",
        renamed={"first": "column_offsets", "heights": "quantiles"},
    ),
    Migration("oddbits.numerics.geometry.Standard", "standardizer", {"embedding": "encoder"}),
    Migration(
        "oddbits.numerics.geometry.Geometry",
        "learned-metric",
        renamed={"tailed": "heavy_tailed", "ranks": "quantile_transform"},
    ),
    Migration("oddbits.numerics.gaussians.Gaussians", "gaussian-mixture", {"root": "cholesky"}),
    Migration(
        "oddbits.numerics.autoregression.Autoregression",
        "autoregression",
        renamed={"embedding": "encoder", "trust": "regression_weight"},
    ),
    Migration("oddbits.models.marginal.Marginal", "model.marginal", added={"trending_columns": []}),
    Migration(
        "oddbits.models.kde.Kde",
        "model.kde",
        renamed={
            "reference": "training_samples",
            "standard": "standardizer",
            "complete": "complete_columns",
        },
    ),
    Migration(
        "oddbits.models.mixture.Mixture",
        "model.mixture",
        renamed={"panels": "column_blocks", "doubts": "miss_rates"},
    ),
    Migration(
        "oddbits.models.neighbours.Nearest",
        "model.neighbours",
        renamed={
            "standard": "standardizer",
            "geometry": "metric",
            "reference": "training_points",
            "spacing": "distance_floor",
            "distinct": "exclude_self",
        },
        added={"rounding_distance": 0.0},
    ),
]
