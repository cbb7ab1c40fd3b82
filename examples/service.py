"""A model server that reports one true set of metrics over all its workers and restarts.

    pip install ".[prometheus]" fastapi uvicorn scikit-learn
    uvicorn service:app --app-dir examples --workers 3

    curl localhost:8000/predict --json '{"id": "a1", "radius": 17.9, "texture": 21.3, "clinic": "north"}'
    curl localhost:8000/feedback --json '{"id": "a1", "malignant": true}'
    curl localhost:8000/metrics

Set METRICS_STORE to a redis:// URL to pool replicas on several hosts.
"""

import contextlib
import os
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel, Field
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import streammetrics as sm
from streammetrics.prometheus import Collector

# The first two columns are mean radius and mean texture. The data set's class 0 is malignant.
features, benign = load_breast_cancer(return_X_y=True)
model = LogisticRegression().fit(features[:, :2], benign == 0)

metrics = sm.Shared(sm.Binary("probabilities"), os.environ.get("METRICS_STORE", "metrics.db"), name="tumour")
metrics.warm_up()
registry = CollectorRegistry()
registry.register(Collector(metrics))


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    metrics.close()  # uvicorn ends its workers by a signal, which skips Python's exit handlers


app = FastAPI(lifespan=lifespan)

Id = Annotated[str, Field(min_length=1, max_length=200)]
Measurement = Annotated[float, Field(gt=0, lt=1000)]


class Sample(BaseModel):
    id: Id = Field(default_factory=lambda: str(uuid.uuid4()))
    radius: Measurement
    texture: Measurement
    clinic: Literal["north", "south"]  # a closed set, since each group adds series to every scrape


class Feedback(BaseModel):
    id: Id
    malignant: bool


@app.post("/predict")
def predict(sample: Sample) -> dict[str, str | float]:
    probability = float(model.predict_proba([[sample.radius, sample.texture]])[0, 1])
    metrics.record_prediction(sample.id, probability, group=sample.clinic)
    return {"id": sample.id, "probability": probability}


@app.post("/feedback", status_code=204)
def feedback(outcome: Feedback) -> None:
    metrics.record_label(outcome.id, outcome.malignant)


@app.get("/metrics")
def scrape() -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
