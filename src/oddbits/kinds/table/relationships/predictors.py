"""Functions that predict one number of a row from the others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored


@dataclass(eq=False)
class Predictor(Stored, ABC):
    sources: list[int]
    """The indices of the features that it reads."""

    @abstractmethod
    def predict(self, rows: Array) -> Array:
        """Return a prediction for each of N×D `rows`, or a non-finite value if there is none."""

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str:
        """Return the function as text, given the name of each feature."""


@dataclass(eq=False)
class Polynomial(Predictor, tag="relationship.polynomial"):
    """Σₜ cₜ Πᵢ xᵢ^eₜᵢ, for T `coefficients` c and T×S real `exponents` e of the `sources` x.

    >>> total = Polynomial([0, 1], np.array([[1.0, 1], [0, 0]]), np.array([1.0, -5]))
    >>> total.predict(np.array([[3.0, 4.0]])), total.describe(["price", "count"])
    (array([7.]), 'price × count − 5')
    """

    exponents: Array
    coefficients: Array

    def predict(self, rows: Array) -> Array:
        predictions = np.zeros(len(rows))
        for term, exponents in zip(self.coefficients, self.exponents.tolist(), strict=True):
            for source, exponent in zip(self.sources, exponents, strict=True):
                if exponent:
                    term = term * rows[:, source] ** exponent
            predictions += term
        return predictions

    def describe(self, names: Sequence[str]) -> str:
        text = ""
        for coefficient, exponents in zip(self.coefficients, self.exponents, strict=True):
            factors = [
                ("×" if exponent > 0 else "/", f"{names[source]}^{abs(exponent):.3g}")
                for source, exponent in zip(self.sources, exponents, strict=True)
                if exponent
            ]
            term = f"{abs(coefficient):.4g}" + "".join(
                f" {operator} {power.removesuffix('^1')}"
                for operator, power in sorted(factors, key=lambda factor: factor[0] == "/")
            )
            text += f" {'−' if coefficient < 0 else '+'} {term.removeprefix('1 × ')}"
        return text[3:] if text[1] == "+" else f"−{text[3:]}"


@dataclass(eq=False)
class Curve(Predictor, tag="relationship.curve"):
    """A piecewise linear function of one source, which is undefined outside its `knots`."""

    knots: Array
    values: Array

    def predict(self, rows: Array) -> Array:
        return np.interp(rows[:, self.sources[0]], self.knots, self.values, np.nan, np.nan)

    def describe(self, names: Sequence[str]) -> str:
        return f"a function of {names[self.sources[0]]}"
