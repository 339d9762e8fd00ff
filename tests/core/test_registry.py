from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddbits import OddbitsError
from oddbits.core.keys import ModelKey, StatisticKey
from oddbits.core.registry import Registry
from oddbits.core.score import method
from oddbits.models.marginal import Marginal


def test_a_duplicate_method_name_is_rejected():
    with pytest.raises(OddbitsError, match=r"'dose' is already used by oddbits\.scores\.dose"):
        method("dose")(lambda choice: None)


def test_a_duplicate_model_name_is_rejected():
    with pytest.raises(OddbitsError, match="'flow' is already used"):

        @dataclass(eq=False)
        class Duplicate(Marginal):
            name = "flow"


def test_a_redefinition_replaces_the_entry():
    registry = Registry("function")
    for value in (1, 2):
        registry.register("constant", lambda value=value: value)
    assert registry.resolve("constant")() == 2


@given(
    st.sampled_from(["flow", "injective-flow"]),
    st.sampled_from([("", ""), ("2", ""), ("general", ""), ("background", "0.1,0.03")]),
)
def test_keys_round_trip_through_their_string_form(name, variant):
    key = StatisticKey(ModelKey(name, *variant), "log_prob")
    assert StatisticKey.parse(str(key)) == key
