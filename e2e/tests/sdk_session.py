"""Runs in the SDK's own Python. Evaluates the expressions that a test sends, and answers in JSON."""

import json
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

from kubeflow.training import TrainingClient, constants


def model(client, body):
    """A manifest as the SDK's classes."""
    return client.api_client.deserialize(
        SimpleNamespace(data=json.dumps(body)), constants.JOB_PARAMETERS[body["kind"]]["model"]
    )


def scale(client, name, replica_map, workers):
    job = client.get_job(name)
    getattr(job.spec, replica_map)["Worker"].replicas = workers
    client.update_job(job, name)


def sum_ranks(parameters):
    import socket

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor([(dist.get_rank() + 1) * parameters["factor"]])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} on {socket.gethostname()}: {total.item()}")
    dist.destroy_process_group()


def show_task():
    import json
    import os

    config = json.loads(os.environ["TF_CONFIG"])
    print(config["task"]["type"], config["task"]["index"], "of", len(config["cluster"]["worker"]))


for line in sys.stdin:
    request = json.loads(line)
    client = TrainingClient(namespace=request["namespace"], job_kind=request["kind"])
    try:
        with redirect_stdout(sys.stderr):
            value = eval(request["expression"], {**globals(), **request["names"]})
        answer = {"value": client.api_client.sanitize_for_serialization(value)}
    except Exception as error:
        answer = {"error": f"{error!r}, from {error.__context__!r}"}
    print(json.dumps(answer), flush=True)
