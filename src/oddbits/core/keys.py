"""Typed forms of the strings that name a model and its statistics."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple


class ModelKey(NamedTuple):
    """A model's name and how it is trained. Its public form is `name[@role[=argument]]`.

    | Role and argument | The model is |
    |---|---|
    | none | trained on the training data |
    | `background=RATE,PENALTY` | trained on data mutated at that rate, with that weight penalty |
    | `general` | trained on the general dataset |
    | `tuned=WEIGHT` | fine-tuned from the general model, with that outlier loss weight |
    | `2`, `3`, … | another member of an ensemble |
    | `OPTION=N` | trained with one integer option set |

    >>> ModelKey.parse("local@background=0.1")
    ModelKey(name='local', role='background', argument='0.1')
    """

    name: str
    role: str = ""
    argument: str = ""

    @staticmethod
    def parse(text: str) -> ModelKey:
        name, _, variant = text.partition("@")
        role, _, argument = variant.partition("=")
        return ModelKey(name, role, argument)

    def __str__(self) -> str:
        variant = f"{self.role}={self.argument}" if self.argument else self.role
        return f"{self.name}@{variant}" if variant else self.name


class StatisticKey(NamedTuple):
    """One statistic of one model. Its public form is `model.statistic`.

    >>> key = StatisticKey.parse("flow@tuned=1.0.log_prob")
    >>> key.model.argument, key.statistic, str(key)
    ('1.0', 'log_prob', 'flow@tuned=1.0.log_prob')
    """

    model: ModelKey
    statistic: str

    @staticmethod
    @cache
    def parse(text: str) -> StatisticKey:
        model, _, statistic = text.rpartition(".")
        return StatisticKey(ModelKey.parse(model), statistic)

    def __str__(self) -> str:
        return f"{self.model}.{self.statistic}"


def group_by_model(keys: Iterable[str]) -> dict[ModelKey, list[str]]:
    """Parse statistic keys, and return the distinct statistics requested from each model."""
    statistics: dict[ModelKey, list[str]] = {}
    for key in map(StatisticKey.parse, dict.fromkeys(keys)):
        statistics.setdefault(key.model, []).append(key.statistic)
    return statistics
