"""Real Kubernetes clusters for tests, the demo and benchmarks. docs/development.md shows their use."""

from .api import Api, ApiError, path
from .cluster import Cluster
from .control_plane import ControlPlane
from .jobs import BUSYBOX, KINDS, LABEL, Object, job, pod_specs, replica_specs, variables
from .manifests import (
    OPERATOR_IMAGE,
    OPERATOR_NAME,
    OPERATOR_NAMESPACE,
    STANDALONE,
    OperatorPod,
    install,
    operator_binary,
    render,
)
from .namespace import Job, Namespace
from .network import free_port
from .operator import Operator
from .shell import ROOT, CommandError, run
from .tools import environment, tool
from .upstream import UpstreamOperator
from .waiting import stays, until

__all__ = [
    "BUSYBOX",
    "KINDS",
    "LABEL",
    "OPERATOR_IMAGE",
    "OPERATOR_NAME",
    "OPERATOR_NAMESPACE",
    "ROOT",
    "STANDALONE",
    "Api",
    "ApiError",
    "Cluster",
    "CommandError",
    "ControlPlane",
    "Job",
    "Namespace",
    "Object",
    "Operator",
    "OperatorPod",
    "UpstreamOperator",
    "environment",
    "free_port",
    "install",
    "job",
    "operator_binary",
    "path",
    "pod_specs",
    "render",
    "replica_specs",
    "run",
    "stays",
    "tool",
    "until",
    "variables",
]
