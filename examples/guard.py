"""Guard a model: predict for requests that resemble the training data, and decline the rest."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression

from oddbits import Detector


@dataclass(frozen=True)
class GuardedModel:
    """A regressor with an input check. One instance can serve all threads."""

    model: Any
    detector: Detector

    def handle_request(self, request: dict[str, Any]) -> dict[str, Any]:
        result = self.detector.assess([request])
        if result.flagged[0]:
            return {"declined": result.reason[0]}
        row = pd.DataFrame([request], columns=self.model.feature_names_in_)
        return {"prediction": float(self.model.predict(row)[0])}


def main() -> None:
    patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    # A real service calls oddbits.load at startup instead of fitting.
    service = GuardedModel(LinearRegression().fit(patients, progression), Detector().fit(patients))
    request = patients.iloc[0].to_dict()
    print(service.handle_request(request))
    print(service.handle_request(request | {"bp": request["bp"] / 7.5}))  # kPa instead of mmHg


if __name__ == "__main__":
    main()
