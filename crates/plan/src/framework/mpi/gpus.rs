//! What a launcher's GPUs mean for it.

use serde_json::Value;

use crate::model::Role;
use crate::quantity::Amount;

/// NVIDIA's plugins offer these under `nvidia.com/` too, and they are no GPUs.
const NETWORK_DEVICES: [&str; 5] = ["hostdev", "mlnx", "rdma", "roce", "sriov"];
/// How schedulers that share GPUs, and the container runtime, are asked for one.
const GPU_ANNOTATIONS: [&str; 3] = ["gpu-fraction", "gpu-memory", "cdi.k8s.io/"];

fn is_positive(amount: &Value) -> bool {
    Amount::from_json(amount).is_some_and(|amount| amount.nanos > 0)
}

/// A launcher with a GPU trains too. This is upstream's narrow test, since a wider one would move ranks.
pub(super) fn is_host(launcher: &Role) -> bool {
    let mut limits = launcher.pod.containers.iter().flat_map(|container| &container.resources.limits);
    limits.any(|(name, limit)| name.contains("gpu") && is_positive(limit))
}

fn is_gpu(resource: &str) -> bool {
    let name = resource.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    has(&["gpu", "cuda"]) || (name.starts_with("nvidia.com/") && !has(&NETWORK_DEVICES))
}

/// Whether it asks for a GPU in any way.
pub(super) fn wants_any(launcher: &Role) -> bool {
    let template: Value = serde_json::from_str(launcher.template_json()).unwrap_or_default();
    let mut resources = launcher.pod.containers.iter().map(|container| &container.resources);
    let mut annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
    let mut env =
        template["spec"]["containers"][launcher.main_position]["env"].as_array().into_iter().flatten();
    resources.any(|it| {
        !it.claims.is_empty()
            || it.limits.iter().chain(&it.requests).any(|(name, amount)| is_gpu(name) && is_positive(amount))
    }) || annotations.any(|(key, _)| GPU_ANNOTATIONS.iter().any(|known| key.contains(known)))
        || env.any(|entry| entry["name"] == "NVIDIA_VISIBLE_DEVICES")
}
