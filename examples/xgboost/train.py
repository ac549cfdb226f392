"""Trains one model on data of which each rank holds a part that no other has."""

import os
import socket

import numpy as np
import xgboost
from xgboost.tracker import RabitTracker

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])

if rank == 0:
    tracker = RabitTracker(ranks, socket.gethostbyname(socket.gethostname()), port, sortby="task")
    tracker.start()

# The retries cover a Master that runs but does not listen yet.
with xgboost.collective.CommunicatorContext(
    dmlc_tracker_uri=master, dmlc_tracker_port=port, dmlc_task_id=f"{rank:05}", dmlc_retry=10
):
    mine = xgboost.DMatrix(np.full((100, 1), rank), label=np.full(100, 10 * (rank + 1)))
    model = xgboost.train({"eta": 0.5}, mine, num_boost_round=30)
    # The predictions are 10, 20, 30 and so on only if the model has seen every rank's rows.
    predictions = model.inplace_predict(np.arange(ranks).reshape(-1, 1))
    print(f"rank {xgboost.collective.get_rank()} on {socket.gethostname()}: {predictions.sum():.2f}")

if rank == 0:
    tracker.wait_for()
