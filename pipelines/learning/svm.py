"""Two-class RBF support vector machines: trained by scikit-learn, applied as matrix products."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipelines.imaging.device import side_by_side
from pipelines.imaging.geometry import Bools, Floats

BATCH_ELEMENTS = 1 << 17  # a batch's kernel matrix stays in the processor's cache
LEAST_POWER = -87  # of two. Lower still gives slow, denormal numbers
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
        columns = np.ascontiguousarray(columns.T / np.log(2), precision)  # exp2 is quicker than exp
        weights: Floats = self.weights.astype(precision)
        rows: Floats = np.ones((len(samples), len(columns)), precision)
        rows[:, :-2] = samples
        rows[:, -2] = np.einsum("ij,ij->i", rows[:, :-2], rows[:, :-2])
        batch = max(BATCH_ELEMENTS // len(weights), 1)

        def sums_of(part: Floats) -> Floats:
            """numpy has the quicker product of thin matrices, and torch the quicker powers."""
            sums, kernel = np.empty_like(part[:, 0]), np.empty((batch, len(weights)), part.dtype)
            powers = torch.from_numpy(kernel)
            for start in range(0, len(part), batch):
                some = part[start : start + batch]
                count = len(some)
                np.matmul(some, columns, out=kernel[:count])
                powers[:count].clamp_(min=LEAST_POWER).exp2_()
                np.matmul(kernel[:count], weights, out=sums[start : start + batch])
            return sums

        parts = np.array_split(rows, torch.get_num_threads())
        return np.concatenate(side_by_side(sums_of, parts)) + self.intercept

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
    from sklearn import config_context
    from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, StratifiedKFold
    from sklearn.svm import SVC

    def accuracy(fitted: SVC, held_out: Floats, truth: Bools) -> float:
        return float(np.mean(fitted.predict(held_out) == truth))

    folds = StratifiedKFold(3) if groups is None else StratifiedGroupKFold(3)
    search = GridSearchCV(SVC(class_weight="balanced"), dict(grid), scoring=accuracy, cv=folds)
    # On a gland's few samples, scikit-learn's checks and its own scorer outlast the fits.
    with config_context(skip_parameter_validation=True):
        return Machine.of(search.fit(samples, labels, groups=groups).best_estimator_)
