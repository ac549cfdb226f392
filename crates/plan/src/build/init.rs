//! The init containers that the operator adds. Wherever the user's main container may run, so may they.

use serde_json::{Value, json};

use crate::json;
use crate::model::Role;

/// The user of our own image, and the one that we choose for an image whose own user is root.
pub(crate) const NOBODY: u32 = 65532;

/// What an admission policy may demand of every container, and we cannot know without asking the user's.
const INHERITED_SECURITY: [&str; 7] = [
    "runAsUser",
    "runAsGroup",
    "runAsNonRoot",
    "readOnlyRootFilesystem",
    "seccompProfile",
    "seLinuxOptions",
    "appArmorProfile",
];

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

/// CPU and memory. The CPU is a fraction, so that the kubelet pins no core for it.
pub(crate) type Size = [&'static str; 2];
pub(super) const SMALL: Size = ["100m", "64Mi"];

/// Appends an init container, unless the template has one of its name.
pub(crate) fn add(spec: &mut Value, container: Value) {
    let mut existing =
        ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    if !existing.any(|existing| existing["name"] == container["name"]) {
        json::list(spec, &["initContainers"]).push(container);
    }
}

/// Makes init containers that suit one pod.
pub(crate) struct Maker {
    security: Value,
    /// The pod forbids root and names no user, which leaves that to each image or to the platform.
    needs_non_root_image: bool,
    is_best_effort: bool,
}

impl Maker {
    pub(crate) fn new(role: &Role, spec: &Value) -> Maker {
        let main = &spec["containers"][role.main_position]["securityContext"];
        let mut security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        for field in INHERITED_SECURITY {
            json::set(&mut security, &[field], main[field].clone());
        }
        let in_force =
            |field| if main[field].is_null() { &spec["securityContext"][field] } else { &main[field] };
        let mut resources =
            role.pod.containers.iter().chain(&role.pod.init_containers).map(|it| &it.resources);
        Maker {
            security,
            needs_non_root_image: *in_force("runAsNonRoot") == true && in_force("runAsUser").is_null(),
            is_best_effort: resources.all(|it| it.requests.is_empty() && it.limits.is_empty()),
        }
    }

    fn container(&self, name: &str, image: &str, [cpu, memory]: Size) -> Value {
        let mut container = json!({
            "name": name,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": self.security,
        });
        // The pod keeps its class of service: requests equal limits, and a pod that has neither gets neither.
        if !self.is_best_effort {
            let size = json!({"cpu": cpu, "memory": memory});
            container["resources"] = json!({"requests": size, "limits": size});
        }
        container
    }

    /// One that runs in the main container's image, as its user and with its variables and mounts.
    /// It may use that one's CPU and memory, which the pod holds anyway.
    pub(crate) fn like(&self, name: &str, main: &Value) -> Value {
        let mut container = self.container(name, main["image"].as_str().unwrap_or_default(), SMALL);
        for field in ["imagePullPolicy", "env", "envFrom", "volumeMounts"] {
            json::set(&mut container, &[field], main[field].clone());
        }
        let amounts = |side| {
            Value::from_iter(
                ["cpu", "memory"].map(|name| (name, json::get(main, &["resources", side, name]).clone())),
            )
        };
        let mut resources = json!({"requests": amounts("requests"), "limits": amounts("limits")});
        json::drop_nulls(&mut resources);
        if ["requests", "limits"].iter().any(|side| !resources[side]["cpu"].is_null()) {
            container["resources"] = resources;
        }
        container
    }

    /// For an image whose own user may be root.
    pub(crate) fn of_image(&self, name: &str, image: &str, size: Size) -> Value {
        let mut container = self.container(name, image, size);
        if self.needs_non_root_image {
            container["securityContext"]["runAsUser"] = NOBODY.into();
        }
        container
    }

    pub(crate) fn agent(&self, name: &str, image: &str, size: Size, arguments: &[&str]) -> Value {
        let mut container = self.container(name, image, size);
        container["command"] = ["/manager", "agent"].iter().chain(arguments).copied().collect();
        container["securityContext"]["readOnlyRootFilesystem"] = true.into();
        container
    }

    pub(crate) fn agent_wait(&self, name: &str, image: &str, host: &str, tries: Option<u32>) -> Value {
        let tries = tries.map(|tries| tries.to_string());
        let mut arguments = vec!["wait-dns", host];
        arguments.extend(tries.iter().flat_map(|tries| ["--max-tries", tries]));
        self.agent(name, image, SMALL, &arguments)
    }

    pub(crate) fn shell_wait(&self, name: &str, image: &str, host: &str, tries: Option<u32>) -> Value {
        let tries = tries.map(|tries| tries.to_string()).unwrap_or_default();
        let mut container = self.of_image(name, image, SMALL);
        container["command"] = json!(["sh", "-c", WAIT_FOR_NAME, "sh", host, tries]);
        container
    }
}

/// Removes the user that [`Maker::of_image`] chose. Returns whether there was one.
pub(super) fn leave_user_to_platform(role: &Role, spec: &mut Value) -> bool {
    if !Maker::new(role, spec).needs_non_root_image {
        return false;
    }
    let is_ours =
        |container: &&mut Value| container["name"].as_str().and_then(|it| role.container(it)).is_none();
    let ours = json::list(spec, &["initContainers"]).iter_mut().filter(is_ours);
    let chosen = ours.filter(|container| container["securityContext"]["runAsUser"] == NOBODY);
    chosen.map(|container| json::set(container, &["securityContext", "runAsUser"], Value::Null)).count() > 0
}
