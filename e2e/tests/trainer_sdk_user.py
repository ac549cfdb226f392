"""Uses the SDK `kubeflow` as its own guide does. The first argument names what to do, and the result is JSON."""

import json
import sys

from kubeflow.trainer import CustomTrainer, TrainerClient
from kubeflow.trainer.options import Name


def fit(folder):
    import json
    import os
    import time
    import urllib.request

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if dist.get_rank() == 0:
        with open(os.environ["KUBEFLOW_TRAINER_SERVER_TOKEN"]) as token:
            headers = {"Authorization": "Bearer " + token.read(), "Content-Type": "application/json"}
        status = {"trainerStatus": {"progressPercentage": 42, "lastUpdatedTime": time.strftime("%Y-%m-%dT%H:%M:%SZ")}}
        urllib.request.urlopen(
            urllib.request.Request(os.environ["KUBEFLOW_TRAINER_SERVER_URL"], json.dumps(status).encode(), headers)
        )
    print(
        "rank",
        dist.get_rank(),
        "of",
        dist.get_world_size(),
        "trains in attempt",
        os.environ["TRAINING_ATTEMPT"],
        flush=True,
    )
    is_over = torch.zeros(1)
    while not is_over:
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 1 and os.path.exists(folder + "/raise"):
            raise ValueError("a bad batch")
        time.sleep(0.1)
        is_over += os.path.exists(folder + "/finish")
        dist.all_reduce(is_over)
    dist.destroy_process_group()


def sum_with_jax():
    import os

    import jax
    from jax.experimental import multihost_utils

    count, rank = int(os.environ["JAX_NUM_PROCESSES"]), int(os.environ["JAX_PROCESS_ID"])
    jax.distributed.initialize(os.environ["JAX_COORDINATOR_ADDRESS"], count, rank)
    print("the sum is", multihost_utils.process_allgather(jax.numpy.array(rank + 1)).sum())


def sum_with_xgboost():
    import os
    import socket

    import numpy as np
    from xgboost import collective, tracker

    rank, port = int(os.environ["DMLC_TASK_ID"]), int(os.environ["DMLC_TRACKER_PORT"])
    if rank == 0:
        server = tracker.RabitTracker(
            int(os.environ["DMLC_NUM_WORKER"]), socket.gethostbyname(socket.gethostname()), port
        )
        server.start()
    with collective.CommunicatorContext(
        dmlc_tracker_uri=os.environ["DMLC_TRACKER_URI"], dmlc_tracker_port=port, dmlc_task_id=str(rank), dmlc_retry=10
    ):
        print("the sum is", collective.allreduce(np.array([rank + 1]), collective.Op.SUM)[0])
    if rank == 0:
        server.wait_for()


def sum_with_mpi():
    from mpi4py import MPI

    print(f"the sum is {MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)}")


def train(client, runtime, function, arguments=None):
    trainer = CustomTrainer(func=globals()[function], func_args=arguments, num_nodes=2)
    return client.train(runtime=runtime, trainer=trainer, options=[Name("owl")])


def wait(client, status):
    job = client.wait_for_job_status("owl", status={status}, timeout=240, polling_interval=1)
    assert job.status == client.get_job("owl").status
    return {step.name: step.status for step in job.steps}


def logs(client):
    return "\n".join(client.get_job_logs("owl"))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](TrainerClient(), *json.loads(sys.argv[2]))))
