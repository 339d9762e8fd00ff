"""Conversion of the Python objects that `Detector` accepts, with scikit-learn's conventions."""

from dataclasses import replace
from operator import length_hint
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.pipeline.feedback.inputs import is_empty


def convert_input(data: Any, kind: Kind | type[Kind] | None = None) -> Any:
    """Convert array-likes to arrays and series to lists. Return other data unchanged.

    Args:
        data: The argument of a `Detector` method.
        kind: The kind, if it is known.

    Raises:
        ValueError: With scikit-learn's message, for an array that no kind can read.
    """
    vector_meaning = kind.vector_meaning if kind else "samples"
    if hasattr(data, "requires_grad"):  # A torch tensor. NumPy has no bfloat16.
        data = (data.float() if "bfloat" in str(data.dtype) else data).detach().cpu()
    if isinstance(data, list | tuple):
        if not data or not isinstance(data[0], list | tuple | np.ndarray | float | int):
            return data
        if np.ndim(data[0]) >= 2:
            return data  # Images, which may differ in size.
        if len(set(map(length_hint, data))) > 1:
            return data  # The kind reports the rows that have the wrong length.
    elif not (isinstance(data, np.ndarray) or issparse(data)):
        if nw.dependencies.is_into_dataframe(data) or not hasattr(data, "__array__"):
            return data
        if nw.dependencies.is_into_series(data):
            series = nw.from_native(data, series_only=True)
            return series.to_frame().to_native() if vector_meaning == "column" else series.to_list()
    array = data if issparse(data) else np.asarray(data)
    if vector_meaning == "column" and array.ndim == 1:
        array = array[:, None]
    if array.ndim == 1 and array.dtype.kind in "OUST" and vector_meaning == "samples":
        return array.tolist()
    if issparse(array) or array.ndim < 2 or not array.size or array.dtype.kind == "c":
        check_array(array, dtype=None, ensure_all_finite=False, allow_nd=True)
    return array


def convert_labeled_input(data: Any, kind: type[Kind] | None) -> Any:
    """Convert `outliers` or `inliers`, which may be empty, or a list of excerpts of a series."""
    if is_empty(data):
        return None
    if kind and kind.is_stateful and isinstance(data, list | tuple) and hasattr(data[0], "shape"):
        return [convert_input(excerpt, kind) for excerpt in data]
    return convert_input(data, kind)


def reject_bare_string(data: Any, kind: Kind) -> None:
    """Raise `OddbitsError` for a `str` that could be a sample, instead of opening it as a path."""
    if isinstance(data, str) and kind.string_is_ambiguous:
        raise OddbitsError(
            f"a bare str is ambiguous for a {kind.name} detector: pass Path(...) to score a file, "
            "or [text] to score one string"
        )


def attach_index(result: Result, data: Any, kind: Kind) -> Result:
    """Return `result` in the order of `data`, and with its index if that is pandas data."""
    result = result.restore_input_order()
    is_pandas = nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data)
    if is_pandas and not kind.merges_records and len(data) == len(result):
        return replace(result, index=data.index)
    return result


def get_feature_names(data: Any) -> Array | None:
    """Return the column names of a data frame if all are strings, for `feature_names_in_`."""
    if not nw.dependencies.is_into_dataframe(data):
        return None
    names = list(getattr(data, "column_names", None) or data.columns)
    return np.array(names, object) if all(isinstance(name, str) for name in names) else None
