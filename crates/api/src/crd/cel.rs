//! The admission rules that the API server enforces with no webhook at all.
//!
//! Content rules apply only to a value that is new. A plain rule would refuse status writes,
//! suspension and the removal of finalizers on a stored job that breaks it.
//!
//! The API server copies an object's whole schema for each field that a rule reads, so rules on the pod
//! template read each field once.

use serde_json::{Value, json};

use crate::limits::{MAX_NAME_LENGTH, MAX_REPLICAS};
use crate::options::LAUNCHER_CREATION_POLICIES;
use crate::{CLEAN_POD_POLICIES, Kind, MANAGED_BY_MULTIKUEUE, RESTART_POLICIES};

pub(super) fn attach(kind: Kind, root: &mut Value) {
    let mut schema = Schema(root);
    name_rules(kind, &mut schema);
    run_policy_rules(kind, &mut schema);
    failure_rules(kind, &mut schema);
    replica_type_rules(kind, &mut schema);
    replica_rules(kind, &mut schema);
    match kind {
        Kind::PyTorch => pytorch_rules(&mut schema),
        Kind::Mpi => mpi_rules(&mut schema),
        Kind::MpiV2 => mpi_v2_rules(&mut schema),
        _ => {}
    }
}

struct Schema<'a>(&'a mut Value);

impl Schema<'_> {
    /// `path` names fields with dots; `*` is a map's value and `[]` a list's item.
    fn add(&mut self, path: &str, rule: Value) {
        let node =
            path.split('.').filter(|step| !step.is_empty()).fold(&mut *self.0, |node, step| match step {
                "*" => &mut node["additionalProperties"],
                "[]" => &mut node["items"],
                field => &mut node["properties"][field],
            });
        match &mut node["x-kubernetes-validations"] {
            Value::Array(rules) => rules.push(rule),
            none => *none = json!([rule]),
        }
    }

    fn when_new(&mut self, path: &str, rule: &str, message: &str) {
        let rule = format!("oldSelf.hasValue() || ({rule})");
        self.add(path, json!({"rule": rule, "optionalOldSelf": true, "message": message}));
    }

    fn always(&mut self, path: &str, rule: &str, message: &str) {
        self.add(path, json!({"rule": rule, "message": message}));
    }

    fn one_of(&mut self, path: &str, choices: &[&str]) {
        self.when_new(
            path,
            &format!("self in {}", list(choices)),
            &format!("use one of: {}", choices.join(", ")),
        );
    }

    fn at_least(&mut self, path: &str, least: i32) {
        self.when_new(path, &format!("self >= {least}"), &format!("must be at least {least}"));
    }
}

fn list(words: &[&str]) -> String {
    format!("['{}']", words.join("', '"))
}

/// The number of replicas under key `k` of the map `map`.
fn count(kind: Kind, map: &str) -> String {
    let default = if kind.is_mpi() { "(k == 'Worker' ? 0 : 1)" } else { "1" };
    format!("(has({map}[k].replicas) ? {map}[k].replicas : {default})")
}

fn name_rules(kind: Kind, schema: &mut Schema) {
    let map = format!("self.spec.{}", kind.replica_map());
    schema.when_new("", "has(self.spec)", &format!("spec.{} is required", kind.replica_map()));
    if kind == Kind::Mpi {
        let message =
            format!("metadata.name must have at most {MAX_NAME_LENGTH} characters, since it becomes a label");
        return schema.when_new("", &format!("size(self.metadata.name) <= {MAX_NAME_LENGTH}"), &message);
    }
    schema.when_new(
        "",
        "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')",
        "metadata.name must be at most 63 of a-z, 0-9 and '-', start with a letter and not end in '-', \
         since Service names derive from it",
    );
    let fits = |name: &str, count: &str| {
        format!("size(self.metadata.name) + {name} + size(string({count} - 1)) + 2 <= {MAX_NAME_LENGTH}")
    };
    let message = format!(
        "metadata.name is too long: each Service is named <name>-<replica type>-<index> \
         and may have at most {MAX_NAME_LENGTH} characters"
    );
    let count = count(kind, &map);
    if kind == Kind::MpiV2 {
        // A launcher's name is as long as the first worker's.
        let fits = fits("size('worker')", &format!("({count} > 1 ? {count} : 1)"));
        let message = "metadata.name is too long: each host is named <name>-worker-<index> and may have at most 63 characters";
        return schema.when_new("", &format!("!has(self.spec) || {map}.all(k, {fits})"), message);
    }
    let rule = format!("!has(self.spec) || {map}.all(k, {count} < 1 || {})", fits("size(k)", &count));
    schema.when_new("", &rule, &message);
    if kind == Kind::PyTorch {
        let most = "self.spec.elasticPolicy.maxReplicas";
        let unbounded = format!("!has(self.spec) || !has(self.spec.elasticPolicy) || !has({most})");
        schema.when_new(
            "",
            &format!("{unbounded} || {most} < 1 || {}", fits("size('worker')", most)),
            &message,
        );
    }
}

fn run_policy_rules(kind: Kind, schema: &mut Schema) {
    schema.one_of("spec.runPolicy.cleanPodPolicy", &CLEAN_POD_POLICIES);
    if kind == Kind::Mpi {
        schema.one_of("spec.cleanPodPolicy", &CLEAN_POD_POLICIES);
    }
    schema.one_of("spec.runPolicy.managedBy", &[kind.manager(), MANAGED_BY_MULTIKUEUE]);
    schema.at_least("spec.runPolicy.backoffLimit", 0);
    schema.at_least("spec.runPolicy.activeDeadlineSeconds", 1);
    let manager = |side| format!("(has({side}.managedBy) ? {side}.managedBy : '{}')", kind.manager());
    let rule = format!("{} == {}", manager("self"), manager("oldSelf"));
    schema.always("spec.runPolicy", &rule, "spec.runPolicy.managedBy is immutable");
    schema.always(
        "spec.runPolicy",
        "!has(self.serviceMode) || (has(oldSelf.serviceMode) && self.serviceMode == oldSelf.serviceMode)",
        "spec.runPolicy.serviceMode is immutable",
    );
    schema.always(
        "spec.runPolicy.schedulingPolicy.queue",
        "self == oldSelf",
        "spec.runPolicy.schedulingPolicy.queue is immutable",
    );
}

/// No stored job breaks these, since the field is ours.
fn failure_rules(kind: Kind, schema: &mut Schema) {
    let rule = "spec.runPolicy.failurePolicy.rules.[]";
    schema.always(
        rule,
        "!has(self.onExitCodes) || !has(self.onPodConditions) || size(self.onPodConditions) == 0",
        "set onExitCodes or onPodConditions, not both",
    );
    schema.always(
        &format!("{rule}.onExitCodes"),
        "self.operator != 'In' || !(0 in self.values)",
        "remove 0 from values: it is no failure",
    );
    if kind != Kind::TensorFlow {
        let types = kind.replica_types();
        let message = format!("use one of: {}", types.join(", "));
        for owner in [rule, "spec.runPolicy.succeedWhen"] {
            schema.always(&format!("{owner}.replicaTypes.[]"), &format!("self in {}", list(types)), &message);
        }
    }
}

fn replica_type_rules(kind: Kind, schema: &mut Schema) {
    let map = format!("spec.{}", kind.replica_map());
    let types = kind.replica_types();
    let count = count(kind, "self");
    let mut rule = |rule: &str, message: &str| schema.when_new(&map, rule, message);
    let named = |names: &[&str]| match kind {
        Kind::TensorFlow => format!("k.lowerAscii() in {}", list(names).to_lowercase()),
        _ => format!("k in {}", list(names)),
    };

    let choices = format!("use these replica types, spelt exactly so: {}", types.join(", "));
    rule(&format!("self.exists(k, {})", named(types)), &choices);
    if kind == Kind::TensorFlow {
        rule(
            "self.all(k, k.matches('^[-A-Za-z0-9]+$'))",
            "a replica type may hold only letters, digits and '-', since Service names derive from it",
        );
        rule(
            "self.all(k, self.exists_one(j, j.lowerAscii() == k.lowerAscii()))",
            "two replica types differ only by case: remove one",
        );
        let chiefs = format!("size(self.filter(k, {})) <= 1", named(&["Chief", "Master"]));
        rule(&chiefs, "use a Chief or a Master, not both");
    } else {
        rule(&format!("self.all(k, {}) || !self.exists(k, {0})", named(types)), &choices);
    }
    let message = format!("a job may have at most {MAX_REPLICAS} replicas");
    rule(&format!("self.map(k, {count}).sum() <= {MAX_REPLICAS}"), &message);

    let leaders: &[&str] = match kind {
        Kind::TensorFlow => &["Chief", "Master"],
        Kind::Mpi | Kind::MpiV2 => &["Launcher"],
        _ => &["Master"],
    };
    let (leader, names) = (named(leaders), leaders.join(" or "));
    if matches!(kind, Kind::XGBoost | Kind::Mpi | Kind::MpiV2) {
        rule(&format!("self.exists(k, {leader})"), &format!("a {names} is required"));
    }
    match kind {
        Kind::PyTorch | Kind::XGBoost | Kind::Mpi | Kind::MpiV2 => {
            rule(
                &format!("self.all(k, !({leader}) || {count} == 1)"),
                &format!("{names} replicas must be 1"),
            );
        }
        Kind::TensorFlow | Kind::Paddle => rule(
            &format!("self.all(k, !({leader}) || {count} != 0)"),
            &format!("{names} replicas must be at least 1, since they decide the job's outcome"),
        ),
        Kind::Jax | Kind::JobSet => {}
    }
    if !matches!(kind, Kind::XGBoost | Kind::Mpi | Kind::MpiV2) {
        rule(
            &format!("self.exists(k, {leader}) || self.all(k, !({}) || {count} != 0)", named(&["Worker"])),
            "Worker replicas must be at least 1, since they decide the job's outcome",
        );
    }
}

fn replica_rules(kind: Kind, schema: &mut Schema) {
    let replica = format!("spec.{}.*", kind.replica_map());
    let containers = format!("{replica}.template.spec.containers");
    schema.at_least(&format!("{replica}.replicas"), 0);
    let policies: &[&str] = if kind == Kind::MpiV2 { &["OnFailure", "Never"] } else { &RESTART_POLICIES };
    // An empty policy means the default, as it does upstream.
    schema.when_new(
        &format!("{replica}.restartPolicy"),
        &format!("self == '' || self in {}", list(policies)),
        &format!("use one of: {}", policies.join(", ")),
    );
    schema.when_new(
        &replica,
        "size(self.?template.?spec.?containers.orValue([])) > 0",
        "template.spec.containers must hold a container",
    );
    let complete = "self.all(c, c.name != '' && c.?image.orValue('') != '')";
    schema.when_new(&containers, complete, "every container needs a name and an image");
    if !kind.is_mpi() {
        let main = kind.framework();
        let message = format!("one container must be named {main}, since clients find its logs by that name");
        schema.when_new(&containers, &format!("self.exists(c, c.name == '{main}')"), &message);
    }
}

fn pytorch_rules(schema: &mut Schema) {
    for field in ["minReplicas", "maxReplicas", "nProcPerNode"] {
        schema.at_least(&format!("spec.elasticPolicy.{field}"), 1);
    }
    schema.at_least("spec.elasticPolicy.maxRestarts", 0);
    let message = format!("a job may have at most {MAX_REPLICAS} replicas");
    schema.when_new("spec.elasticPolicy.maxReplicas", &format!("self <= {MAX_REPLICAS}"), &message);
    schema.when_new("spec.elasticPolicy.rdzvPort", "self >= 1 && self <= 65535", "must be from 1 to 65535");
    schema.when_new(
        "spec.elasticPolicy",
        "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
        "minReplicas must not be above maxReplicas",
    );
    schema.when_new(
        "spec.elasticPolicy",
        "!has(self.rdzvConf) || self.rdzvConf.all(entry, has(entry.key) && entry.key != '')",
        "every entry of rdzvConf needs a key",
    );
    schema.when_new(
        "spec.nprocPerNode",
        "!self.matches('^([+]?0+|-[0-9]+)?$')",
        "use auto, cpu, gpu or a number of at least 1",
    );
    let worker = "self.pytorchReplicaSpecs['Worker']";
    schema.when_new(
        "spec",
        &format!(
            "!has(self.elasticPolicy) || ('Worker' in self.pytorchReplicaSpecs \
             && (!has({worker}.replicas) || {worker}.replicas != 0))"
        ),
        "spec.pytorchReplicaSpecs[Worker] is required, with at least 1 replica, when there is an elasticPolicy",
    );
    schema.when_new(
        "spec",
        "!has(self.nprocPerNode) || !has(self.elasticPolicy) || !has(self.elasticPolicy.nProcPerNode) \
         || self.nprocPerNode == string(self.elasticPolicy.nProcPerNode)",
        "spec.elasticPolicy.nProcPerNode differs from spec.nprocPerNode: remove it",
    );
}

fn mpi_rules(schema: &mut Schema) {
    schema.at_least("spec.slotsPerWorker", 1);
}

fn mpi_v2_rules(schema: &mut Schema) {
    schema.at_least("spec.slotsPerWorker", 0);
    schema.one_of("spec.launcherCreationPolicy", &LAUNCHER_CREATION_POLICIES);
    schema.when_new(
        "spec.mpiReplicaSpecs",
        "!('Worker' in self) || self['Worker'].?replicas.orValue(0) != 0",
        "Worker replicas must be at least 1; leave the Worker out to have none",
    );
}
