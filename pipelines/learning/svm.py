"""Two-class RBF support vector machines: trained by scikit-learn, applied as matrix products."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.imaging.geometry import Bools, Floats

BATCH_ELEMENTS = 1 << 18  # a batch's kernel matrix stays in the processor's cache
CLOSE_CALL = 1e-5


@dataclass(frozen=True, eq=False)
class Machine:
    """Plain arrays, so that it can be stored without pickle."""

    vectors: Floats
    weights: Floats
    intercept: float
    gamma: float

    @classmethod
    def of(cls, fitted: Any) -> Machine:
        """From a fitted `sklearn.svm.SVC` with a numeric gamma."""
        weights, intercept = fitted.dual_coef_[0], float(fitted.intercept_[0])
        return cls(fitted.support_vectors_, weights, intercept, float(fitted.gamma))

    def decide(self, samples: Floats, precision: type = np.float32) -> Floats:
        """The decision function: positive for the class that was True in training."""
        # -gamma |x - v|^2 as one product, of [x, |x|^2, 1] with the columns below.
        lengths = np.square(self.vectors).sum(1)
        columns = self.gamma * np.column_stack([2 * self.vectors, -np.ones_like(lengths), -lengths])
        columns = columns.T.astype(precision)
        weights: Floats = self.weights.astype(precision)
        rows: Floats = np.ones((len(samples), len(columns)), precision)
        rows[:, :-2] = samples
        rows[:, -2] = np.einsum("ij,ij->i", rows[:, :-2], rows[:, :-2])
        decisions: Floats = np.empty(len(samples), precision)
        batch = max(BATCH_ELEMENTS // len(weights), 1)
        for start in range(0, len(samples), batch):
            kernel = rows[start : start + batch] @ columns
            np.maximum(kernel, -60, out=kernel)  # lower still gives slow, denormal numbers
            decisions[start : start + batch] = np.exp(kernel, out=kernel) @ weights
        return decisions + self.intercept

    def predict(self, samples: Floats) -> Bools:
        """Close calls are repeated in double precision, so that the labels equal scikit-learn's."""
        decisions = self.decide(samples)
        close = np.abs(decisions) < CLOSE_CALL * np.abs(self.weights).sum()
        decisions[close] = self.decide(samples[close], np.float64)
        return np.asarray(decisions > 0)


def train_machine(
    samples: Floats,
    labels: Bools,
    grid: Mapping[str, Sequence[float]],
    groups: NDArray[Any] | None = None,
) -> Machine:
    """Choose C and gamma from a grid by three-fold cross-validation, keeping groups together."""
    from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold
    from sklearn.svm import SVC

    folds = StratifiedKFold(3) if groups is None else StratifiedGroupKFold(3)
    search = GridSearchCV(SVC(class_weight="balanced"), dict(grid), cv=folds)
    return Machine.of(search.fit(samples, labels, groups=groups).best_estimator_)
