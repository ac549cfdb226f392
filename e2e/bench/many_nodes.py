"""What the watch of a large cluster's nodes costs the operator."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness import ControlPlane, Namespace, Object, Operator, install, job, path, until

from .meters import memory_mb

NODES = 5000
# As many as a kubelet lists by default. They make up most of a real Node.
IMAGES = [{"names": [f"example.com/train@sha256:{it:064x}", f"example.com/train:{it}"]} for it in range(50)]


def _node(number: int) -> Object:
    labels = {f"example.com/feature-{it}": "true" for it in range(60)}
    status = {"images": IMAGES, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": f"gpu-node-{number}", "labels": labels}, "status": status}


def _peak_memory(operator: Operator) -> float:
    time.sleep(15)
    return memory_mb(operator.process.pid, peak=True)


def measure() -> dict[str, str]:
    with ControlPlane() as plane, ThreadPoolExecutor(4) as pool:
        install(plane)
        namespace = Namespace(plane)
        with Operator(plane) as operator:
            owl = namespace.submit(job("JAXJob", {"Worker": 1}, run={"failurePolicy": {"leaveUnhealthyNodes": True}}))
            namespace.kubelet.run(*owl.await_pods(1), node="gpu-node-0")
            before = _peak_memory(operator)
        list(pool.map(lambda number: plane.api.create(path("nodes"), _node(number)), range(NODES)))

        def beat(number: int) -> None:
            conditions = [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]
            plane.api.patch(path("nodes", name=f"gpu-node-{number}/status"), {"status": {"conditions": conditions}})

        with Operator(plane) as operator:
            until("it has looked at the job", lambda: operator.metric("workqueue_adds_total"))
            _peak_memory(operator)
            passes = operator.metric("workqueue_adds_total")
            list(pool.map(beat, range(NODES)))
            added = _peak_memory(operator) - before
            passes = operator.metric("workqueue_adds_total") - passes
    return {"Added to the operator's peak memory": f"{added:.1f} MB", "Passes for a heartbeat of each": f"{passes:.0f}"}
