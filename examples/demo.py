"""Train a classifier and a regressor on data that scikit-learn ships, and stream their held-out predictions."""

from collections.abc import Iterator

import numpy as np
from sklearn import metrics
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split

import streammetrics as sm


def batches(features: np.ndarray, targets: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(targets), size):
        yield features[start : start + size], targets[start : start + size]


def show_progress(result: sm.Result, *names: str) -> None:
    print(f"{result.count:5} rows", *(f"{name} {result[name]:.4f}" for name in names), sep="   ", flush=True)


def show_check(result: sm.Result, name: str, reference: float) -> None:
    print(f"\n{name}: {result[name]:.12f} streamed, {reference:.12f} from scikit-learn with all the rows\n")


def classify() -> None:
    print("Logistic regression on handwritten digits (the first run compiles the kernels)\n", flush=True)
    images, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(images / 16, digits, test_size=0.5, random_state=0)
    model = LogisticRegression(max_iter=1000).fit(train, train_digits)

    names = ["accuracy", "top_2_accuracy", "f1_macro", "roc_auc_macro", "log_loss"]
    m = sm.Multiclass(10, input="probabilities", top_k=2, metrics=names)
    for features, targets in batches(test, test_digits, 150):
        m.update(targets, model.predict_proba(features))
        show_progress(m.compute(), "accuracy", "f1_macro", "log_loss")

    result = m.compute()
    low, high = result.confidence_interval("accuracy")
    print(f"\n{result}\n\nThe 95% interval for accuracy is {low:.4f} to {high:.4f}.")
    show_check(result, "f1_macro", metrics.f1_score(test_digits, model.predict(test), average="macro"))


def regress() -> None:
    print("Ridge regression on the progression of diabetes\n", flush=True)
    patients, progression = load_diabetes(return_X_y=True)
    train, test, train_values, test_values = train_test_split(patients, progression, test_size=0.5, random_state=0)
    model = Ridge(alpha=0.1).fit(train, train_values)

    m = sm.Regression(n_features=patients.shape[1])
    for features, targets in batches(test, test_values, 50):
        m.update(targets, model.predict(features))
        show_progress(m.compute(), "mae", "rmse", "r2")

    result = m.compute()
    print(f"\n{result}")
    show_check(result, "r2", metrics.r2_score(test_values, model.predict(test)))


if __name__ == "__main__":
    classify()
    regress()
