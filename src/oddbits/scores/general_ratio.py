"""The ratio to a model of a general dataset."""

from oddbits.core.errors import OddbitsError, get_choice, validate_number
from oddbits.core.score import Choice, Score, method
from oddbits.scores._options import validate_model_name
from oddbits.scores.likelihood import Ratio


@method("general-ratio")
def general_ratio(
    choice: Choice, reference: str = "auto", start: str = "scratch", outlier_weight: float = 0.0
) -> Score:
    """The likelihood ratio to a model of a general dataset, which --general names.

    S = (log p_general(x) − log p(x)) / D (Schirrmeister, Zhou, Ball and Zhang, 2020). `reference`
    names the general model, which is by default the chosen one. With `start="general"` a neural
    model is fine-tuned from it, and `outlier_weight` then lowers the likelihood of the general
    samples; 1 is the weight in the paper. The score is unreliable for data that is also unlike the
    general dataset.
    """
    general = choice.model if reference == "auto" else validate_model_name("reference", reference)
    weight = validate_number("outlier_weight", outlier_weight, 0, 1000)
    models = {"scratch": choice.model, "general": f"{choice.model}@tuned={weight}"}
    model = get_choice(start, models, "start")
    if weight and start != "general":
        raise OddbitsError("the outlier loss is part of fine-tuning, so it needs start=general")
    if start == "general" and general != choice.model:
        raise OddbitsError("fine-tuning starts from the same model, so it takes no reference")
    return Ratio(model, f"{general}@general")
