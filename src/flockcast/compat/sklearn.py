"""flockcast's regressor as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from flockcast import storage
from flockcast.api import regressor
from flockcast.errors import require

require("sklearn", "sklearn", "flockcast.compat.sklearn")
from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class Regressor(RegressorMixin, BaseEstimator):
    """`flockcast.Regressor` with each row as a sequence of one. `fit` is one pass, in the order of the rows."""

    def __init__(self, trainer: str = "ekf", hidden: int = 8, random_state: Any = 0) -> None:
        self.trainer, self.hidden, self.random_state = trainer, hidden, random_state

    def fit(self, X: Any, y: Any) -> Self:
        return self._learn(X, y, afresh=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        return self._learn(X, y, afresh=not hasattr(self, "model_"))

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        return self.model_.learn_many(X[:, None], np.full(len(X), np.nan))  # with no labels, nothing is learnt

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model in flockcast's own format, so it opens in later versions, and from a memory map."""
        fitted = {"model_": storage.pack(self.model_.to_tree())} if hasattr(self, "model_") else {}
        return super().__getstate__() | fitted

    def __setstate__(self, values: dict[str, Any]) -> None:
        super().__setstate__(values)
        if "model_" in values:
            self.model_ = regressor.Regressor.from_tree(storage.unpack(values["model_"], dict))

    def _learn(self, X: Any, y: Any, afresh: bool) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, reset=afresh)
        if afresh:
            seed = self.random_state
            seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31 - 1)
            self.model_ = regressor.Regressor(self.trainer, self.hidden, seed=seed)
        self.model_.learn_many(X[:, None], y)
        return self
