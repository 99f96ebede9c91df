"""Callbacks that send a run's metrics to Weights & Biases or MLflow. A resumed run goes on under the same entry."""

import functools
import hashlib
import json
import time
import tomllib


def to_wandb(report):
    _wandb_run(report.folder).log(dict(report.metrics), step=report.step)


def to_mlflow(report):
    from mlflow.entities import Metric

    (client, run_id), now = _mlflow_run(report.folder), round(1000 * time.time())
    client.log_batch(run_id, [Metric(name, value, now, report.step) for name, value in report.metrics.items()])


@functools.cache
def _wandb_run(folder):
    import wandb

    config = _config(folder)
    return wandb.init(id=_identity(folder), name=folder.name, config=config, resume="allow", reinit="create_new")


@functools.cache
def _mlflow_run(folder):
    import mlflow

    client = mlflow.MlflowClient()
    experiment = mlflow.set_experiment("tutelage").experiment_id
    if found := client.search_runs([experiment], f"tags.identity = '{_identity(folder)}'"):
        return client, found[0].info.run_id
    run_id = client.create_run(experiment, tags={"identity": _identity(folder)}, run_name=folder.name).info.run_id
    client.log_batch(run_id, params=[mlflow.entities.Param(name, json.dumps(x)) for name, x in _config(folder).items()])
    return client, run_id


def _config(folder):
    return tomllib.loads((folder / "config.toml").read_text(encoding="utf-8"))


def _identity(folder):
    return hashlib.sha256(bytes(folder)).hexdigest()[:16]
