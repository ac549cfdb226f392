//! The conditions, labels and taints by which a node reports a fault.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::metadata::time_or_none;

/// Faults that a restart of the program cannot cure. NVSentinel sets its conditions for fatal events alone.
const DEFAULTS: [&str; 25] = [
    // node-problem-detector
    "condition:KernelDeadlock",
    "condition:ReadonlyFilesystem",
    "condition:XfsShutdown",
    "condition:CperHardwareErrorFatal",
    "condition:DiskBadBlock",
    // NVSentinel
    "condition:GpuMemWatch",
    "condition:GpuThermalWatch",
    "condition:GpuPcieWatch",
    "condition:GpuPowerWatch",
    "condition:GpuInforomWatch",
    "condition:GpuSmWatch",
    "condition:GpuNvlinkWatch",
    "condition:GpuMcuWatch",
    "condition:GpuPmuWatch",
    "condition:GpuDriverWatch",
    "condition:GpuNvswitchFatalWatch",
    "condition:SysLogsXIDError",
    "condition:SysLogsSXIDError",
    "condition:SysLogsGPUFallenOff",
    "label:dgxc.nvidia.com/nvsentinel-state",
    "taint:nvidia.com/gpu-error",
    "taint:nvidia.com/gpu-xid-error",
    "taint:nvidia.com/gpu-nvlink-error",
    "taint:nvidia.com/syslog-xid-error",
    // Autopilot
    "label:autopilot.ibm.com/gpuhealth=EVICT",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Condition,
    Label,
    Taint,
}

#[derive(Clone, Debug, PartialEq)]
struct Sign {
    place: Place,
    key: String,
    value: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FaultSigns(Vec<Sign>);

/// A node as the API server sends it, with only the fields that may show a fault.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    metadata: Labels,
    spec: Taints,
    status: Conditions,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Labels {
    labels: HashMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Taints {
    taints: Vec<Taint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Taint {
    key: String,
    value: String,
    #[serde(deserialize_with = "time_or_none")]
    time_added: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    #[serde(deserialize_with = "time_or_none")]
    last_transition_time: Option<Timestamp>,
}

impl NodeReport {
    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.kind == "Ready" && it.status == "True")
    }
}

impl FaultSigns {
    /// The first sign that the node shows, in words, and since when if the node says so.
    pub(super) fn find_in(&self, node: &NodeReport) -> Option<(String, Option<Timestamp>)> {
        self.0.iter().find_map(|sign| Some((sign.to_string(), sign.shown_since(node)?)))
    }
}

impl Sign {
    fn shown_since(&self, node: &NodeReport) -> Option<Option<Timestamp>> {
        let has_value = |value: &str| self.value.as_deref().is_none_or(|wanted| wanted == value);
        match self.place {
            Place::Condition => {
                let condition = node.status.conditions.iter().find(|it| it.kind == self.key)?;
                (condition.status == self.value.as_deref().unwrap_or("True"))
                    .then_some(condition.last_transition_time)
            }
            Place::Label => has_value(node.metadata.labels.get(&self.key)?).then_some(None),
            Place::Taint => Some(
                node.spec.taints.iter().find(|it| it.key == self.key && has_value(&it.value))?.time_added,
            ),
        }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.place {
            Place::Condition => "condition",
            Place::Label => "label",
            Place::Taint => "taint",
        };
        write!(f, "the {place} {}", self.key)?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))
    }
}

impl FromStr for Sign {
    type Err = String;

    fn from_str(text: &str) -> Result<Sign, String> {
        let cure = || {
            format!(
                "{text:?} is no sign; write condition:TYPE, label:KEY, taint:KEY or defaults, and add =VALUE if only one value counts"
            )
        };
        let (place, rest) = text.split_once(':').ok_or_else(cure)?;
        let (key, value) =
            rest.split_once('=').map_or((rest, None), |(key, value)| (key.trim(), Some(value.trim())));
        let place = match place.trim() {
            "condition" => Place::Condition,
            "label" => Place::Label,
            "taint" => Place::Taint,
            _ => return Err(cure()),
        };
        if key.trim().is_empty() || key.trim().contains(char::is_whitespace) {
            return Err(cure());
        }
        if place == Place::Condition && value.is_some_and(|it| !["True", "False", "Unknown"].contains(&it)) {
            return Err(format!("in {text:?}, the status of a condition must be True, False or Unknown"));
        }
        Ok(Sign { place, key: key.trim().into(), value: value.map(String::from) })
    }
}

impl FromStr for FaultSigns {
    type Err = String;

    fn from_str(text: &str) -> Result<FaultSigns, String> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        let signs = words.flat_map(|word| if word == "defaults" { DEFAULTS.to_vec() } else { vec![word] });
        signs.map(str::parse).collect::<Result<_, _>>().map(FaultSigns)
    }
}

impl Default for FaultSigns {
    fn default() -> FaultSigns {
        "defaults".parse().expect("the defaults are valid")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_shows_a_sign_only_with_its_value() {
        let condition = |kind, status| json!({"status": {"conditions": [{"type": kind, "status": status}]}});
        let label = |key: &str, value| json!({"metadata": {"labels": {key: value}}});
        let taint = |key, value| json!({"spec": {"taints": [{"key": key, "value": value}]}});
        for (signs, node, expected) in [
            ("defaults", condition("KernelDeadlock", "True"), "the condition KernelDeadlock"),
            ("defaults", condition("KernelDeadlock", "False"), ""),
            ("defaults", condition("KernelDeadlock", "Unknown"), ""),
            ("defaults", condition("MemoryPressure", "True"), ""),
            ("defaults", label("autopilot.ibm.com/gpuhealth", "WARN"), ""),
            (
                "defaults",
                label("autopilot.ibm.com/gpuhealth", "EVICT"),
                "the label autopilot.ibm.com/gpuhealth=EVICT",
            ),
            ("defaults", taint("nvidia.com/gpu", "present"), ""),
            ("defaults", taint("nvidia.com/gpu-error", "true"), "the taint nvidia.com/gpu-error"),
            ("", condition("KernelDeadlock", "True"), ""),
            (
                "defaults, condition: GpuReady = False,",
                condition("GpuReady", "False"),
                "the condition GpuReady=False",
            ),
            ("taint:fault=gpu", taint("fault", "fan"), ""),
            ("label:fault", label("fault", ""), "the label fault"),
        ] {
            let found = signs.parse::<FaultSigns>().unwrap().find_in(&serde_json::from_value(node).unwrap());
            assert_eq!(found.unwrap_or_default().0, expected, "{signs}");
        }
    }

    #[test]
    fn a_bad_sign_is_refused_with_the_cure() {
        for (text, cure) in [
            ("KernelDeadlock", "write condition:TYPE"),
            ("annotation:a", "write condition:TYPE"),
            ("label:", "write condition:TYPE"),
            ("label:a label:b", "write condition:TYPE"),
            ("condition:A=true", "must be True"),
        ] {
            assert!(text.parse::<FaultSigns>().unwrap_err().contains(cure), "{text}");
        }
    }
}
