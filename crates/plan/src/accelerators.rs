//! Counts the GPUs, and other accelerators, that a pod's containers ask for.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::quantity::Amount;

/// Resources that count devices, by the starts of their names. Others of these vendors count memory or network cards.
const DEVICES: [&str; 9] = [
    "nvidia.com/mig-",
    "nvidia.com/rtx",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "google.com/tpu",
    "aws.amazon.com/neuron",
    "huawei.com/ascend",
    "volcano.sh/vgpu-number",
];
const NO_DEVICES: [&str; 3] = ["memory", "monitoring", "-core"];

fn is_accelerator(resource: &str) -> bool {
    let Some((_, name)) = resource.split_once('/') else { return false };
    let resource = resource.to_ascii_lowercase();
    // Clusters rename NVIDIA's resource after the model, as in nvidia.com/a100 or nvidia.com/gh200.
    let series = resource.strip_prefix("nvidia.com/").and_then(|model| model.split_once(char::is_numeric));
    let is_model =
        series.is_some_and(|(series, _)| ["a", "b", "gb", "gh", "h", "l", "t", "v"].contains(&series));
    let is_listed = DEVICES.iter().any(|start| resource.starts_with(start));
    matches!(name, "gpu" | "gpu.shared")
        || ((is_model || is_listed) && !NO_DEVICES.iter().any(|word| resource.contains(word)))
}

/// The limits of one container. Kubernetes demands a limit for every device.
pub(crate) type Limits = BTreeMap<String, Value>;

fn in_limits(limits: &Limits) -> u32 {
    let amounts = limits.iter().filter(|(name, _)| is_accelerator(name));
    let counts =
        amounts.filter_map(|(_, it)| u32::try_from(Amount::from_json(it)?.nanos / 1_000_000_000).ok());
    counts.fold(0, u32::saturating_add)
}

/// What the scheduler reserves. Each init container comes with its restart policy, which tells a sidecar.
pub(crate) fn of_pod<'a>(
    init_containers: impl Iterator<Item = (&'a str, &'a Limits)>,
    containers: impl Iterator<Item = &'a Limits>,
) -> u32 {
    let (mut sidecars, mut peak) = (0_u32, 0);
    for (restart_policy, limits) in init_containers {
        let stage = sidecars.saturating_add(in_limits(limits));
        (sidecars, peak) = (if restart_policy == "Always" { stage } else { sidecars }, peak.max(stage));
    }
    containers.map(in_limits).fold(sidecars, u32::saturating_add).max(peak)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_count_and_their_memory_and_network_cards_do_not() {
        let devices = "nvidia.com/gpu nvidia.com/gpu.shared nvidia.com/mig-1g.10gb nvidia.com/A100 nvidia.com/gh200 \
            nvidia.com/rtxa6000 amd.com/gpu gpu.intel.com/xe google.com/tpu aws.amazon.com/neuron huawei.com/Ascend910";
        let others = "cpu gpu memory nvidia.com/gpumem nvidia.com/gpucores nvidia.com/mlnxnics nvidia.com/ib0 rdma/ib \
            nvidia.com/resibp24s0 aliyun.com/gpu-mem gpu.intel.com/i915_monitoring huawei.com/Ascend910B-memory";
        devices.split_whitespace().for_each(|name| assert!(is_accelerator(name), "{name}"));
        others.split_whitespace().for_each(|name| assert!(!is_accelerator(name), "{name}"));
    }

    #[test]
    fn a_pod_holds_the_most_that_any_of_its_stages_needs() {
        let gpus =
            |count: &str| Limits::from([("nvidia.com/gpu".into(), count.into()), ("cpu".into(), 9.into())]);
        for (init, main, expected) in [
            (vec![], vec!["4", "2"], 6),
            (vec![("", "8")], vec!["4"], 8),
            (vec![("Always", "1"), ("", "2")], vec!["4"], 5),
            (vec![], vec!["-1", "many", "1e30"], 0),
        ] {
            let init = Vec::from_iter(init.into_iter().map(|(policy, count)| (policy, gpus(count))));
            let main = Vec::from_iter(main.into_iter().map(gpus));
            assert_eq!(of_pod(init.iter().map(|(policy, it)| (*policy, it)), main.iter()), expected);
        }
    }
}
