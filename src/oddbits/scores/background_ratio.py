"""The ratio to a model of corrupted data."""

from oddbits.core.errors import validate_number
from oddbits.core.score import Choice, Score, method
from oddbits.scores.likelihood import Ratio


@method("background-ratio")
def background_ratio(choice: Choice, mutation: float | None = None, penalty: float = 0.03) -> Score:
    """The likelihood ratio to the same model trained on randomly mutated data.

    S = (log p_background(x) − log p(x)) / D. Each value in the training data of the background
    model is replaced with probability `mutation`; both models score the unmodified sample (Ren et
    al., 2019). A neural background model also has an L2 `penalty` on its weights, per dimension.
    Mutation only raises entropy, so outliers that are smoother than inliers can go undetected.
    """
    if mutation is None:
        mutation = choice.mutation_rate
    rate, weight = (
        validate_number("mutation", mutation, 0, 1),
        validate_number("penalty", penalty, 0, 100),
    )
    return Ratio(choice.model, f"{choice.model}@background={rate},{weight}")
