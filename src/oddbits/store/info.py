"""The description of a model file that `oddbits info` prints."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddbits.analysis.formatting import format_percent, format_table
from oddbits.analysis.summary import FitSummary
from oddbits.store.contents import describe_contents

UNKNOWN = "not recorded"
DIGEST_SCOPES = {"file": "SHA-256 of the file", "samples": "digest of the encoded samples"}


@dataclass(frozen=True, repr=False)
class ModelInfo(FitSummary):
    """The summary of a fit, with its provenance, its parameters and what it stores."""

    def to_dict(self) -> dict[str, Any]:
        fitted, statistics = self.fitted, self.fitted.calibration_statistics
        p_values = fitted.calibration.compute_p_values(
            statistics["score"], statistics["dimensions"]
        )
        return {
            **dict.fromkeys(["model_id", "version", "date", "data_digest", "digest_scope"]),
            **fitted.provenance,
            **super().to_dict(),
            "parameters": fitted.get_parameters(),
            "false_alarm_rate": float(np.mean(p_values <= fitted.resolve_alpha())),
            "stores": describe_contents(fitted),
        }

    def __str__(self) -> str:
        values = self.to_dict()
        digest, recall = values["data_digest"], values["recall"]
        false_alarms = f"{values['false_alarm_rate']:.2%} of the held-out training samples"
        if (backtest_rate := values["backtest_false_alarm_rate"]) is not None:
            false_alarms += f"; {backtest_rate:.2%} in a chronological backtest"
        parameters = (
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in values["parameters"].items()
        )
        table = format_table(
            ["version", f"oddbits {values['version'] or UNKNOWN}"],
            ["date", values["date"] or UNKNOWN],
            ["data", f"{digest} ({DIGEST_SCOPES[values['digest_scope']]})" if digest else UNKNOWN],
            ["parameters", ", ".join(parameters)],
            ["false alarms", false_alarms],
            [
                "recall",
                UNKNOWN if recall is None else f"{format_percent(recall)} of planted faults",
            ],
        )
        contents = "\n  ".join(["The file stores:", *values["stores"]])
        return f"Model {values['model_id']}\n{table}\n\n{super().__str__()}\n\n{contents}"
