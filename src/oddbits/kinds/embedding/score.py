"""The default score of embeddings."""

from oddbits.core.score import Choice, Score, default_score
from oddbits.scores.embedded import combine_with_density
from oddbits.scores.likelihood import Ratio


@default_score("embedding")
def build_vector_score(choice: Choice) -> Score:
    """Combine the model's density with that of the reference.

    The directions from the center do not show that a vector is far from the center, which is all
    that distinguishes an outlier if the training vectors form one cluster.
    """
    return combine_with_density(choice, Ratio(choice.reference))
