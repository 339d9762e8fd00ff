"""The ratio to a model with a short context."""

from oddbits.core.errors import OddbitsError, validate_integer
from oddbits.core.score import Choice, Score, method
from oddbits.scores.likelihood import Ratio


@method("local-ratio")
def local_ratio(choice: Choice, horizon: int | None = None) -> Score:
    """The likelihood ratio to a model with a short context, which cancels local statistics.

    S = (log p_local(x) − log p(x)) / D, with both fitted on the training data (Zhang, Zhang and
    McDonagh, 2021). `horizon` is the context of the local model, in pixels or symbols. It fails
    unless the chosen model is as good as the local one at short range.
    """
    if choice.form == "table":
        raise OddbitsError("the columns of a table have no neighbours")
    if choice.form == "sequence":
        order = 1 if horizon is None else validate_integer("horizon", horizon, 0, 12)
        return Ratio(choice.model, f"context@order={order}")
    if horizon is None and choice.model != "local":
        return Ratio(choice.model, "local")
    radius = 1 if horizon is None else validate_integer("horizon", horizon, 1, 8)
    return Ratio(choice.model, f"local@radius={radius}")
