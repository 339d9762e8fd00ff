"""Render every report for a kind that implements only the required methods."""

from dataclasses import dataclass

import numpy as np

from oddbits import Detector, report
from oddbits.core.kind import Chunk, Kind, TrainingSet
from oddbits.core.space import Space


@dataclass(eq=False)
class Words(Kind):
    name = "words"
    form = "sequence"
    model = "context"
    reference = "repeats"

    @classmethod
    def fit(cls, data, options):
        (chunk,) = cls().read(data, options)
        return cls(), TrainingSet(chunk.batch, chunk.ids, len(chunk.ids))

    @property
    def space(self):
        return Space("sequence", levels=np.array([256]))

    def read(self, data, options):
        yield Chunk(np.arange(len(data)), np.array([text.encode() for text in data], object))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["red", "green", "blue"], 12)) for _ in range(240)]
    outlier = "qzxj kvw " * 10 + "the end"
    detector = Detector("words", method="likelihood", alpha=0.05).fit(texts[:160])
    data = [*texts[160:], outlier]
    for analyze in detector.tally, detector.drift, detector.audit:
        assert outlier in report.html(analyze(data))
    for analyze in detector.check, detector.diagnose:
        assert "words data" in report.html(analyze(data))
