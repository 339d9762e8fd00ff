import json
from datetime import date

import numpy as np

from oddbits import Finding
from oddbits.core.finding import render_explanations


def test_braces_in_input_data_stay_text():
    finding = Finding("unseen", "{column} is {value}", "{0}", "{value.__class__}")
    assert finding.text == "{0} is {value.__class__}"
    assert Finding.from_text("{}").text == "{}"


def test_details_format_the_text_and_fields_give_the_record():
    finding = Finding(
        "high", "{value} > {high}", "a", np.int64(1200), high=0, details={"value": "1,200"}
    )
    expected = {"change": "high", "text": "1,200 > 0", "column": "a", "value": 1200, "high": 0}
    assert json.loads(json.dumps(finding.to_dict())) == expected


def test_a_record_is_valid_json_for_any_value():
    values = [
        np.inf,
        np.float32("nan"),
        date(2026, 1, 2),
        np.datetime64("2026-01-02"),
        np.arange(2),
    ]
    record = json.loads(json.dumps(Finding("other", "", value=values).to_dict(), allow_nan=False))
    assert record["value"] == [None, None, "2026-01-02", "2026-01-02", [0, 1]]


def test_texts_findings_and_lists_are_rendered_in_order():
    low, high = Finding("low", "low"), Finding("high", "high")
    reasons, findings = render_explanations([high, "plain", [low, high], [], high], "; ")
    assert reasons.tolist() == ["high", "plain", "low; high", "", "high"]
    assert findings.tolist() == [(high,), (Finding.from_text("plain"),), (low, high), (), (high,)]
