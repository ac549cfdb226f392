//! Gives the schemas of Kubernetes' own types the list types and defaults that k8s-openapi leaves
//! out. Server-side apply merges by them, so they must equal those of a plain Pod.

use serde_json::{Map, Value, json};

use super::schema::visit;

const LIST_KEYS: &[(&str, &[&str])] = &[
    ("claims", &["name"]),
    ("containers", &["name"]),
    ("env", &["name"]),
    ("ephemeralContainers", &["name"]),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", &["name"]),
    ("initContainers", &["name"]),
    ("ports", &["containerPort", "protocol"]),
    ("resourceClaims", &["name"]),
    ("schedulingGates", &["name"]),
    ("topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"]),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
    ("volumes", &["name"]),
];

/// References by name: replaced whole by an apply, and the name defaults to empty.
const REFERENCES: &[&str] = &[
    "configMap",
    "configMapKeyRef",
    "configMapRef",
    "imagePullSecrets[]",
    "nodePublishSecretRef",
    "secret",
    "secretKeyRef",
    "secretRef",
];

const ATOMIC_MAPS: &[&str] = &[
    "dataSource",
    "fieldRef",
    "fileKeyRef",
    "labelSelector",
    "namespaceSelector",
    "nodeSelector",
    "nodeSelectorTerms[]",
    "preference",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "resourceFieldRef",
    "selector",
];

fn defaults(parent: &str) -> Value {
    match parent {
        "azureDisk" => json!({"fsType": "ext4", "readOnly": false}),
        "fileKeyRef" => json!({"optional": false}),
        "grpc" => json!({"service": ""}),
        "iscsi" => json!({"iscsiInterface": "default"}),
        "ports[]" => json!({"protocol": "TCP"}),
        "rbd" => json!({"keyring": "/etc/ceph/keyring", "pool": "rbd", "user": "admin"}),
        "scaleIO" => json!({"fsType": "xfs", "storageMode": "ThinProvisioned"}),
        _ => Value::Null,
    }
}

/// Also drops the descriptions, which would make the CRD too large for a client-side apply.
pub(super) fn restore_markers(schema: &mut Value) {
    visit(schema, "", &mut |name, node| {
        node.remove("description");
        match node.get("type").and_then(Value::as_str) {
            Some("array") => mark_list(name, node),
            Some("object") => mark_object(name, node),
            _ => {}
        }
    });
}

fn mark_list(name: &str, node: &mut Map<String, Value>) {
    let keys = LIST_KEYS.iter().find(|(list, _)| *list == name).map(|(_, keys)| keys);
    let list_type = match name {
        _ if keys.is_some() => "map",
        "finalizers" => return,
        "values" if node["items"]["type"] == "integer" => "set",
        _ => "atomic",
    };
    node.insert("x-kubernetes-list-type".into(), list_type.into());
    node.extend(keys.map(|keys| ("x-kubernetes-list-map-keys".into(), json!(keys))));
}

fn mark_object(name: &str, node: &mut Map<String, Value>) {
    let mut defaults = defaults(name);
    let mut is_atomic = ATOMIC_MAPS.contains(&name);
    if let Some(Value::Object(fields)) = node.get_mut("properties") {
        if name == "metadata" {
            fields.retain(|field, _| {
                ["name", "namespace", "labels", "annotations", "finalizers"].contains(&&**field)
            });
        }
        if REFERENCES.contains(&name) && fields.contains_key("name") {
            defaults = json!({"name": ""});
            is_atomic = true;
        }
        for (field, schema) in fields {
            if let Some(default) = defaults.get(field) {
                schema["default"] = default.clone();
            }
        }
    }
    // A field with a default may be left out.
    if let Some(Value::Array(required)) = node.get_mut("required") {
        required.retain(|field| field.as_str().is_none_or(|field| defaults.get(field).is_none()));
        if required.is_empty() {
            node.remove("required");
        }
    }
    if is_atomic {
        node.insert("x-kubernetes-map-type".into(), "atomic".into());
    }
}
