//! The init containers that the operator adds. All meet the restricted Pod Security level.

use serde_json::{Value, json};

use crate::json;

const NOBODY: u32 = 65532;

/// Arguments: the name, and the number of tries or nothing. Busybox's nslookup exits 1 when any
/// search domain misses, so its output decides.
const WAIT_FOR_NAME: &str = r#"trap 'exit 143' TERM
tries=0
until nslookup "$1" 2>/dev/null | grep -q '^Name:'; do
  tries=`expr $tries + 1`
  [ "$tries" = "$2" ] && echo "$1 does not resolve after $2 tries" && exit 1
  echo "waiting for $1"
  sleep 2
done"#;

/// Appends an init container, unless the template has one of its name.
pub(crate) fn add(spec: &mut Value, container: Value) {
    let mut existing =
        ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    if !existing.any(|existing| existing["name"] == container["name"]) {
        json::list(spec, &["initContainers"]).push(container);
    }
}

fn pod_user(spec: &Value) -> Option<u64> {
    spec["securityContext"]["runAsUser"].as_u64()
}

/// For an image whose own user may be root.
pub(crate) fn container(name: &str, image: &str, spec: &Value) -> Value {
    let mut container = json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    // The pod's own user is the one that the namespace's policy allows.
    if pod_user(spec).is_none_or(|user| user == 0) {
        container["securityContext"]["runAsUser"] = NOBODY.into();
    }
    container
}

pub(crate) fn agent(name: &str, image: &str, arguments: &[&str], spec: &Value) -> Value {
    let mut container = container(name, image, spec);
    container["command"] = ["/manager", "agent"].iter().chain(arguments).copied().collect();
    container["securityContext"]["readOnlyRootFilesystem"] = true.into();
    // Our image is not root, and some platforms assign the user themselves.
    if pod_user(spec).is_none() {
        json::set(&mut container, &["securityContext", "runAsUser"], Value::Null);
    }
    container
}

fn sized_for_waiting(mut container: Value, memory_limit: &str) -> Value {
    container["resources"] = json!({"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": memory_limit}});
    container
}

pub(crate) fn agent_wait(name: &str, image: &str, host: &str, tries: Option<u32>, spec: &Value) -> Value {
    let tries = tries.map(|tries| tries.to_string());
    let mut arguments = vec!["wait-dns", host];
    arguments.extend(tries.iter().flat_map(|tries| ["--max-tries", tries]));
    sized_for_waiting(agent(name, image, &arguments, spec), "64Mi")
}

pub(crate) fn shell_wait(name: &str, image: &str, host: &str, tries: Option<u32>, spec: &Value) -> Value {
    let tries = tries.map(|tries| tries.to_string()).unwrap_or_default();
    let mut container = container(name, image, spec);
    container["command"] = json!(["sh", "-c", WAIT_FOR_NAME, "sh", host, tries]);
    sized_for_waiting(container, "20Mi")
}
