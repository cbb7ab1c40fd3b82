"""Write predictions.csv: two weeks in the life of a model that tells odd digits from even ones.

The model is real, and so are the images: scikit-learn's copy of the UCI Optical Recognition of
Handwritten Digits data. The scanners and the times are simulated. In the second week the third
scanner's images grow noisier by the day, which is the fault that `streammetrics eval` should find.
"""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

START = datetime(2025, 3, 3, tzinfo=UTC)
DAYS = 14


def main() -> None:
    random = np.random.default_rng(1)
    images, digits = load_digits(return_X_y=True)
    train, live, train_odd, live_odd = train_test_split(images / 16, digits % 2, train_size=397, random_state=0)
    model = MLPClassifier((32,), alpha=0.3, max_iter=2000, random_state=0).fit(train, train_odd)

    days = np.sort(random.uniform(0, DAYS, len(live)))
    scanners = random.choice(["front-desk", "mail-room", "warehouse"], len(live))
    noise = np.where((scanners == "warehouse") & (days > 7), 0.5 + 0.2 * (days - 7), 0.05)
    scans = np.clip(live + noise[:, None] * random.normal(size=live.shape), 0, 1)
    scores = model.predict_proba(scans)[:, 1]

    with Path(__file__).with_name("predictions.csv").open("w", newline="") as file:
        log = csv.writer(file, lineterminator="\n")
        log.writerow(["time", "scanner", "label", "score"])
        for day, scanner, label, score in zip(days, scanners, live_odd, scores, strict=True):
            log.writerow([f"{START + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}", scanner, label, f"{score:.4f}"])


if __name__ == "__main__":
    main()
