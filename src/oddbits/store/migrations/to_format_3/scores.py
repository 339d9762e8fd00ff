"""Migrations of scores."""

from oddbits.store.migrations.migration import Migration

MIGRATIONS = [
    Migration("oddbits.scores.likelihood.Statistic", "score.statistic", renamed={"need": "key"}),
    Migration("oddbits.scores.likelihood.Ratio", "score.ratio"),
    Migration(
        "oddbits.scores.combination.Tail",
        "tail-estimator",
        renamed={"levels": "surprisals", "excess": "mean_excess"},
    ),
    Migration("oddbits.scores.combination.Combination", "score.combination"),
    Migration(
        "oddbits.scores.default.sequence.UnlessRoutine",
        "score.frequent-sample-mask",
        renamed={"routine": "mask_key"},
    ),
    Migration("oddbits.scores.default.embedded.Views", "legacy.scores.in-sample-combination"),
    Migration("oddbits.scores.learned_features.FeatureDensity", "score.feature-density"),
    Migration("oddbits.scores.learned_features.CorruptionOdds", "score.corruption-classifier"),
    Migration(
        "oddbits.scores.default.image.OrBlank",
        "score.image",
        renamed={"faintest": "min_edge_strength", "mild": "discount_threshold"},
        added={"discount_threshold": 0.0},
    ),
    Migration(
        "oddbits.scores.default.table.Guarded", "score.table", renamed={"guards": "cell_statistics"}
    ),
    Migration("oddbits.scores.dose.Kernels", "kernel-sum"),
    Migration("oddbits.scores.dose.Dose", "score.dose"),
    Migration("oddbits.scores.gram.Ranges", "gram-ranges", renamed={"known": "class_labels"}),
    Migration("oddbits.scores.gram.Gram", "score.gram", renamed={"usual": "mean_deviation"}),
    Migration("oddbits.scores.last_scale.LastScale", "score.last-scale"),
    Migration("oddbits.scores.lid.LowDimension", "score.negative-lid"),
    Migration(
        "oddbits.scores.typicality.Typicality", "score.typicality", renamed={"surprise": "score"}
    ),
    Migration("oddbits.scores.waic.Waic", "score.waic"),
]
