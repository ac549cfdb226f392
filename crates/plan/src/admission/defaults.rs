//! Which defaults a job gets. One that would make the job invalid is skipped.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};
use training_api::limits::MAX_RULES;
use training_api::{Job as StoredJob, Kind, label};

use super::check;
use crate::build::Settings;
use crate::dialect::{self, Reading};
use crate::json;
use crate::review::Review;
use crate::schema::Schema;

static RUN_POLICY: LazyLock<Schema> = LazyLock::new(|| Schema::new(training_api::run_policy_schema()));

pub(crate) struct Applied {
    /// The job under the defaults that it keeps, checked.
    pub(crate) reading: Reading,
    pub(crate) kept: Value,
    /// One sentence for each reason to skip some.
    pub(crate) skipped: Vec<String>,
}

/// Reads a default run policy, in YAML or JSON. Errors name their fields below `runPolicy`.
pub fn read_defaults(text: &str, has_agent_image: bool) -> Result<Value, String> {
    let (mut review, path) = (Review::default(), "runPolicy");
    let written = serde_saphyr::from_str::<Option<Value>>(text).map_err(|error| error.to_string())?;
    let defaults = conform(written.unwrap_or(json!({})), path, &mut review);
    if review.errors.is_empty() {
        // What fits not even a job with every replica type, a command and every folder can only be a mistake.
        let main = json!({"name": "tensorflow", "command": ["train"], "volumeMounts": [{"name": "all", "mountPath": "/"}]});
        let replica = json!({"template": {"spec": {"containers": [main]}}});
        let types = Kind::KUBEFLOW.iter().flat_map(|kind| kind.replica_types());
        let spec = json!({"tfReplicaSpecs": Value::from_iter(types.map(|name| (*name, replica.clone())))});
        let job = StoredJob { spec: serde_json::value::to_raw_value(&spec).ok(), ..StoredJob::default() };
        let settings = Settings { agent_image: has_agent_image.then(String::new), ..Settings::default() };
        let errors = checked(Kind::TensorFlow, &job, &defaults, &settings).review.errors.into_iter();
        review.errors = errors
            .filter(|error| {
                error.path.starts_with("spec.runPolicy") && !error.path.ends_with("containerName")
            })
            .collect();
        review.errors.iter_mut().for_each(|error| error.path = error.path.replacen("spec.", "", 1));
    }
    if review.errors.is_empty() { Ok(defaults) } else { Err(review.message()) }
}

fn conform(mut defaults: Value, path: &str, review: &mut Review) -> Value {
    json::drop_nulls(&mut defaults);
    let for_one_job = ["suspend", "managedBy", "useDefaults"];
    for field in for_one_job.iter().filter(|field| !defaults[**field].is_null()) {
        review.forbidden(format!("{path}.{field}"), "only a job can set this for itself; remove it");
    }
    RUN_POLICY.conform(path, &mut defaults, review);
    json::set(&mut defaults, &["suspend"], Value::Null);
    // A job that cannot restart in place still restarts as a whole.
    if defaults["failurePolicy"]["restartStrategy"] == "InPlace" {
        json::fill(&mut defaults, &json!({"failurePolicy": {"restartScope": "Job"}}));
    }
    if json::is_empty(&defaults) { Value::Null } else { defaults }
}

/// The cluster's defaults, and below them those of the job's own annotation.
pub(crate) fn offered(stored: &StoredJob, settings: &Settings, review: &mut Review) -> Value {
    let mut defaults = settings.default_run_policy.clone();
    if let Some(text) = stored.metadata.annotation(label::DEFAULT_RUN_POLICY) {
        let (path, errors) =
            (format!("metadata.annotations[{}]", label::DEFAULT_RUN_POLICY), review.errors.len());
        let own = review.decode(&path, text).map(|own| conform(own, &path, review));
        let own = own.filter(|_| review.errors.len() == errors).unwrap_or_default();
        json::fill(&mut defaults, &own);
        // The first rule that matches decides, so the cluster's still win.
        for rule in json::items(&own["failurePolicy"]["rules"]) {
            let rules = json::list(&mut defaults, &["failurePolicy", "rules"]);
            rules.extend((!rules.contains(rule) && rules.len() < MAX_RULES).then(|| rule.clone()));
        }
    }
    defaults
}

fn checked(kind: Kind, stored: &StoredJob, defaults: &Value, settings: &Settings) -> Reading {
    let mut reading = dialect::of(kind).read_job(kind, stored, defaults);
    check(&mut reading, settings);
    reading
}

pub(crate) fn apply(kind: Kind, stored: &StoredJob, defaults: &Value, settings: &Settings) -> Applied {
    let reading = checked(kind, stored, defaults, settings);
    if reading.job.policy.additions.use_defaults == Some(false) {
        return Applied { reading, kept: Value::Null, skipped: Vec::new() };
    }
    if defaults.is_null() || reading.review.errors.is_empty() {
        return Applied { reading, kept: defaults.clone(), skipped: Vec::new() };
    }
    let own_errors = checked(kind, stored, &Value::Null, settings).review.errors;
    let (mut kept, mut skipped) = (Value::Null, BTreeMap::<String, Vec<String>>::new());
    let mut leaves = json::leaves(defaults);
    // The other settings of snapshots are valid only with their path.
    leaves.sort_by_key(|(path, _)| !path.ends_with(&["snapshots", "path"]));
    for (path, value) in leaves {
        // Each rule stands or falls by itself.
        let rules = value.as_array().filter(|rules| path.last() == Some(&"rules") && !rules.is_empty());
        for (position, part) in rules.map_or(std::slice::from_ref(value), Vec::as_slice).iter().enumerate() {
            let (mut trial, mut name) = (kept.clone(), path.join("."));
            if rules.is_some() {
                json::list(&mut trial, &path).push(part.clone());
                name += &format!("[{position}]");
            } else {
                json::set(&mut trial, &path, part.clone());
            }
            let mut errors = checked(kind, stored, &trial, settings).review.errors.into_iter();
            match errors.find(|error| !own_errors.contains(error)) {
                Some(error) => skipped.entry(error.to_string()).or_default().push(name),
                None => kept = trial,
            }
        }
    }
    let explain = |(why, names): (String, Vec<String>)| {
        format!("the job runs without the default {}, because of {why}", names.join(", "))
    };
    Applied {
        reading: checked(kind, stored, &kept, settings),
        skipped: skipped.into_iter().map(explain).collect(),
        kept,
    }
}
