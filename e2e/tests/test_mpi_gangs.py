"""The gang of an MPIJob under the real MPI Operator and under this one.

A file of its own, since the MPI Operator takes a fixed port and so cannot run twice at once.
"""

import pytest

from harness import ControlPlane, Namespace, Operator, install, path, pod_specs, until
from harness.gangs import VOLCANO
from harness.installs import overlay
from harness.mpi_over_ssh import COMPONENT, MpiOperator, PlaneWithBatchJobs, small_job

pytestmark = pytest.mark.full


def test_both_give_volcano_the_same_queue_priority_and_scheduler(from_environment, tmp_path):
    def gang(job):
        group = job.namespace.find(VOLCANO.pod_groups, "owl") or {"spec": {}}
        fields = [group["spec"].get(field) for field in ("queue", "priorityClassName", "minMember")]
        return fields, [pod["spec"]["schedulerName"] for pod in job.pods().values()]

    binary, source = from_environment("MPI_OPERATOR_BINARY"), from_environment("MPI_OPERATOR_SOURCE")
    body = small_job()
    body["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "research"}
    pod_specs(body)["Worker"].update(priorityClassName="high", schedulerName="other")
    with PlaneWithBatchJobs() as theirs, ControlPlane() as ours:
        for plane in (theirs, ours):
            plane.apply([VOLCANO.schemaless_crd()])
            plane.api.create(path("scheduling.k8s.io/v1/priorityclasses"), {"metadata": {"name": "high"}, "value": 7})
        MpiOperator(theirs, binary, source).start("--gang-scheduling=volcano")
        install(ours, overlay(tmp_path, COMPONENT))
        with Operator(ours, "--gang-scheduler-name=volcano"):
            jobs = [Namespace(plane).submit(body) for plane in (theirs, ours)]
            for job in jobs:
                until("it has its group", lambda: gang(job)[0][2])  # noqa: B023
                job.namespace.patch(VOLCANO.pod_groups, "owl", {"status": {"phase": "Inqueue"}})
                job.await_pods(3)
            assert gang(jobs[0]) == gang(jobs[1]) == (["research", "high", 3], ["volcano"] * 3)
