"""How long a job under `submit`'s policy stands still when its node dies, in a full cluster of three."""

import time

from harness import Cluster, Namespace, hardware, until
from harness.faults import await_steps, last_checkpoint, resilient_job
from harness.frameworks import manuals_example
from harness.jobs import pod_specs

WITH_SPARE, FREE_NODE = "With a spare", "Without, and a node is free"
LONGEST_STEP_SECONDS = 5


def measure(cluster: Cluster, contender: str) -> dict[str, str]:
    hardware.forget_nodes(cluster)
    namespace = Namespace(cluster)
    body = hardware.fill_nodes(resilient_job(namespace, steps=1_000_000, pause=0.1, name="in-place"))
    policy, spares = body["spec"]["runPolicy"], int(contender == WITH_SPARE)
    policy["failurePolicy"] = manuals_example("nodes.md")["defaultRunPolicy"]["failurePolicy"] | {"spares": spares}
    for pod in pod_specs(body).values():
        del pod["tolerations"]
        claim = next(volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume)
        mounts = pod["containers"][0]["volumeMounts"]
        policy["supervisor"]["fenceFolders"] = [it["mountPath"] for it in mounts if it["name"] == claim]
    job = namespace.submit(body)
    await_steps(job, 20)
    until("the spare is ready", lambda: job.status().get("readySpares", 0) == spares, 60)
    name, pod = next((name, it) for name, it in job.pods().items() if it["spec"]["nodeName"] != "node1")

    def is_replaced() -> bool:
        new = job.pods().get(name, pod)
        return bool(new["metadata"]["uid"] != pod["metadata"]["uid"] and new["status"]["phase"] == "Running")

    with cluster.cut(pod["spec"]["nodeName"]):
        began, times = time.time(), dict[str, float]()
        for title, check in {
            "Until the pod is given up": lambda: job.status().get("failures"),
            "Until its replacement runs": is_replaced,
            "**Until the next step**": lambda: last_checkpoint(job) > began + LONGEST_STEP_SECONDS,
        }.items():
            until(title, check, 300)
            times[title] = time.time() - began
        job.delete()
    until("the pods have gone", lambda: not namespace.items("pods"), 120)
    return {title: f"{seconds:.1f} s" for title, seconds in times.items()}
