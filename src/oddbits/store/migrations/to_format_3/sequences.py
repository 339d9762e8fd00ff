"""Migrations of the sequence kinds, their models and their scores."""

from oddbits.store.migrations.migration import Migration

_KIND_RENAMES = {"usual_lengths": "length_range"}
_KIND_DEFAULTS = {"id_column": None}

MIGRATIONS = [
    Migration(
        "oddbits.kinds.sequence.dna.Dna",
        "kind.dna",
        _KIND_RENAMES | {"gc": "gc_fraction"},
        _KIND_DEFAULTS,
    ),
    Migration(
        "oddbits.kinds.sequence.text.Text",
        "kind.text",
        _KIND_RENAMES,
        _KIND_DEFAULTS | {"mask_version": 1},
    ),
    Migration(
        "oddbits.kinds.sequence.log.Log",
        "kind.log",
        _KIND_RENAMES,
        _KIND_DEFAULTS
        | {"mask_version": 1}
        | {"continuation": None, "parses_fields": False, "ignored_fields": []},
    ),
    Migration(
        "oddbits.models.codon.Codon",
        "model.codon",
        {"gaps": "non_base_probabilities", "lengths": "length_quantiles"},
    ),
    Migration(
        "oddbits.models.context.Context",
        "model.context",
        {
            "frequencies": "unigram_log_probs",
            "lengths": "length_quantiles",
            "routine": "frequent_hashes",
            "closing": "end_symbol",
        },
    ),
    Migration("oddbits.models.repeats.Repeats", "model.repeats", {"levels": "symbol_count"}),
    Migration("oddbits.models.topics.Topics", "model.topics"),
    Migration(
        "oddbits.scores.by_length.ByLength",
        "score.length-normalized",
        {"centres": "medians", "spreads": "scales"},
    ),
]
