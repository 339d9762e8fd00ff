"""The ratio to a general-purpose code."""

from oddbits.core.errors import OddbitsError
from oddbits.core.score import Choice, Score, method
from oddbits.scores._options import validate_model_name
from oddbits.scores.likelihood import Ratio


@method("complexity")
def complexity(choice: Choice, codec: str = "auto") -> Score:
    """The model's code length minus that of a simple code, which measures complexity.

    S = (L_model(x) − L_codec(x)) / D, a ratio to r(x) ∝ 2^−L (Serrà et al., 2020). `codec` is the
    kind's reference model or, for images, `png`, `webp` or `jpeg-xl`. Outliers that the codec
    compresses poorly can go undetected.
    """
    reference = choice.reference if codec == "auto" else validate_model_name("codec", codec)
    if reference == choice.model:
        raise OddbitsError("the model would be its own reference")
    return Ratio(choice.model, reference)
