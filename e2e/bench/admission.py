"""Webhook latency, measured at the webhook's own port, over connections that stay open as the API server's do."""

import asyncio
import base64
import json
import ssl
import statistics
import time

from harness import OPERATOR_NAME, OPERATOR_NAMESPACE
from harness import path as api_path

from .client import Client
from .objects import pytorch_job
from .stage import Contender, Stage

PER_SECOND = 200
# Upstream's path, which ours serves too.
PATH = "/validate-kubeflow-org-v1-pytorchjob"
REVIEW = {
    "apiVersion": "admission.k8s.io/v1",
    "kind": "AdmissionReview",
    "request": {
        "uid": "00000000-0000-0000-0000-000000000000",
        "kind": {"group": "kubeflow.org", "version": "v1", "kind": "PyTorchJob"},
        "resource": {"group": "kubeflow.org", "version": "v1", "resource": "pytorchjobs"},
        "name": "train",
        "namespace": "default",
        "operation": "CREATE",
        "userInfo": {"username": "bench"},
        "object": pytorch_job("train", 8),
    },
}


async def webhook(stage: Stage, contender: Contender) -> None:
    body, milliseconds = json.dumps(REVIEW).encode(), []
    async with stage.warmed_up(contender) as run:
        (configuration,) = stage.plane.api.items(api_path("validatingwebhookconfigurations")).values()
        authority = base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"]).decode()
        client = Client(
            "127.0.0.1",
            run.operator.webhook_port,
            ssl.create_default_context(cadata=authority),
            server_name=f"{OPERATOR_NAME}.{OPERATOR_NAMESPACE}.svc",
        )

        async def review() -> None:
            start = time.monotonic()
            reply = await client.send("POST", PATH, body)
            milliseconds.append((time.monotonic() - start) * 1000)
            if not json.loads(reply)["response"]["allowed"]:
                raise RuntimeError(f"the webhook refused a valid job: {reply.decode()}")

        await client.warm_up(8)
        # Requests go out by the clock, so that a slow answer cannot thin out the load.
        async with asyncio.TaskGroup() as requests:
            first = time.monotonic()
            for number in range(stage.size(10 * PER_SECOND)):
                await asyncio.sleep(first + number / PER_SECOND - time.monotonic())
                requests.create_task(review())
        client.close()
    percentiles = statistics.quantiles(milliseconds, n=100, method="inclusive")
    stage.record(contender, median=percentiles[49], p99=percentiles[98])
