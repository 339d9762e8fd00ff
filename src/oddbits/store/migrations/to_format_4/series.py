"""Migration of series detectors, which had no calendar and no tracker."""

import numpy as np

from oddbits.core.stored import STORED_TYPES
from oddbits.store.migrations.migration import Migration, State


def _convert_reader(state: State) -> State:
    index = state.pop("time_index")
    return state | {"time_indices": {} if index is None else {"time": index}}


def _convert_season(state: State) -> State:
    del state["is_calendar"]
    return state | {"spreads": np.ones(state["profile"].shape, np.float16)}


def _select_season_tag(state: State) -> str:
    return "legacy.series.calendar_season" if state["is_calendar"] else "legacy.series.season"


def _convert_encoder(state: State) -> State:
    mask = state.pop("is_differenced")
    differencer = STORED_TYPES["series.differencer"](mask, mask & False, mask & False)  # type: ignore[call-arg]
    return state | {"differencer": differencer, "relative_units": np.ones(len(mask))}


MIGRATIONS = [
    Migration("series.clock", "series.clock", added={"max_interval": 0.0}),
    Migration("series.reader", "series.reader", convert=_convert_reader),
    Migration(
        "series.season", "series.season", convert=_convert_season, select_tag=_select_season_tag
    ),
    Migration("series.forecaster", "series.forecaster", added={"calendar": None}),
    Migration(
        "series.encoder", "series.encoder", added={"tracker": None}, convert=_convert_encoder
    ),
    Migration("kind.series", "kind.series", select_tag=lambda _: "legacy.series.static"),
]
