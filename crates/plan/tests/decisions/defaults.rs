//! The cluster's default run policy.

use serde_json::json;
use training_api::label;
use training_plan::{Settings, outline, read_defaults, review};

use crate::fixture::*;
use crate::supervised::*;

fn defaults(text: &str) -> Settings {
    Settings {
        default_run_policy: read_defaults(text, true).expect("the defaults are valid"),
        ..with_agent()
    }
}

/// As `field=value (source)`.
fn policy(scene: &Scene) -> Vec<String> {
    let entries = outline(scene.spec.kind, &scene.job()).policy;
    entries.iter().map(|it| format!("{}={} ({})", it.field, it.value, it.source)).collect()
}

fn skipped(scene: &Scene) -> Vec<&str> {
    scene
        .events
        .iter()
        .filter(|event| event.reason == "DefaultSkipped")
        .map(|event| &*event.message)
        .collect()
}

#[test]
fn the_jobs_own_fields_win_one_by_one() {
    let cluster =
        "{backoffLimit: 9, cleanPodPolicy: All, failurePolicy: {restartScope: Job, avoidNodes: Never}}";
    let annotations = json!({
        label::RUN_POLICY: r#"{"failurePolicy": {"avoidNodes": "Require"}}"#,
        label::DEFAULT_RUN_POLICY: r#"{"failurePolicy": {"restartScope": "Pod"}, "stopPodsAfterSeconds": 5}"#,
    });
    let spec = mpi(1).with("run.backoffLimit", 0).with("spec.cleanPodPolicy", "None");
    let scene = spec.with("metadata.annotations", annotations).submit(defaults(cluster));
    assert_eq!(
        policy(&scene),
        [
            "backoffLimit=0 (spec)",
            r#"cleanPodPolicy="None" (spec)"#,
            r#"failurePolicy.avoidNodes="Require" (annotation)"#,
            r#"failurePolicy.restartScope="Job" (the cluster's defaults)"#,
            "stopPodsAfterSeconds=5 (the job's defaults)",
        ]
    );
    assert_eq!(scene.log[0], "status");
}

#[test]
fn a_job_can_opt_out() {
    for spec in [jax(1).with("run.useDefaults", false), jax(1).annotated(r#"{"useDefaults": false}"#)] {
        let mut scene = spec.submit(defaults("{ttlSecondsAfterFinished: 0}"));
        scene.fail(FIRST, 0);
        assert!(scene.status.defaults.is_none() && !scene.writes().iter().any(|it| it.starts_with("delete")));
    }
}

#[test]
fn a_job_keeps_the_defaults_that_it_first_got() {
    for (first, expiry) in [("{}", None), ("{ttlSecondsAfterFinished: 100}", Some(100))] {
        let mut scene = jax(1).submit(defaults(first));
        scene.cluster.settings = defaults("{ttlSecondsAfterFinished: 1, activeDeadlineSeconds: 1}").into();
        scene.restart_operator();
        scene.run_all();
        scene.wait(60);
        scene.fail(FIRST, 0);
        assert_eq!((scene.state(), scene.seconds_to_wake()), ("Succeeded", expiry));
    }
}

#[test]
fn a_default_that_cannot_apply_is_skipped_with_one_event() {
    let rules = "[{action: Ignore, replicaTypes: [PS]}, {action: RestartJob}]";
    let cluster = format!(
        "{{supervisor: {{checkpoint: {{}}}}, failurePolicy: {{restartStrategy: InPlace, rules: {rules}}}}}"
    );
    let mut scene = torch().submit(defaults(&cluster));
    scene.run_all();
    let kept = json!({"failurePolicy": {"restartScope": "Job", "rules": [{"action": "RestartJob"}]}});
    assert_eq!((scene.state(), scene.status.defaults.as_deref()), ("Running", Some(&kept)));
    let [rule, supervisor] = skipped(&scene)[..] else { panic!("{:?}", scene.events) };
    let both = [rule, supervisor].concat();
    assert!(both.contains("default failurePolicy.restartStrategy, supervisor.checkpoint, because"), "{both}");
    assert!(
        both.contains("containers[0].command: Required") && both.contains("default failurePolicy.rules[0]")
    );
}

#[test]
fn an_edit_that_rules_a_default_out_does_not_make_the_job_invalid() {
    let mut scene = with_command(jax(1)).submit(defaults("{supervisor: {}}"));
    assert!(scene.pod(FIRST).supervision.is_some());
    scene.edit("R.Worker.main.command", json!([]));
    scene.reap();
    assert_eq!((scene.blocked(), skipped(&scene).len()), ("", 1));
    assert!(scene.pod(FIRST).supervision.is_none());
}

#[test]
fn defaults_cure_warnings_and_draw_none() {
    let spec = with_command(torch()).restart("OnFailure").with("run.supervisor.preload", json!(["torch"]));
    let warnings =
        |settings: Settings| review(spec.kind, &spec.object, None, &settings.into()).warnings.len();
    assert_eq!(
        (warnings(with_agent()), warnings(defaults("{failurePolicy: {restartStrategy: InPlace}}"))),
        (1, 0)
    );
}

#[test]
fn a_bad_default_is_refused_with_its_path() {
    for (text, error) in [
        ("{backofLimit: 1}", "runPolicy.backofLimit: unknown field; did you mean"),
        ("{backoffLimit: -1}", "runPolicy.backoffLimit: Invalid value"),
        ("{cleanPodPolicy: Some}", "runPolicy.cleanPodPolicy: Unsupported value"),
        ("{suspend: true}", "runPolicy.suspend: Forbidden"),
        ("{succeedWhen: {replicaTypes: [Cheif]}}", "runPolicy.succeedWhen.replicaTypes[0]: Unsupported"),
        (
            "{failurePolicy: {rules: [{action: Retry}]}}",
            "runPolicy.failurePolicy.rules[0].action: Unsupported",
        ),
        ("{supervisor: {}}", "runPolicy.supervisor: Forbidden: the supervisor comes from an image"),
        ("[]", "runPolicy: Invalid value"),
    ] {
        let found = read_defaults(text, false).unwrap_err();
        assert!(found.starts_with(error), "{text}: {found}");
    }
    let annotated = jax(1).with("metadata.annotations", json!({label::DEFAULT_RUN_POLICY: r#"{"a": 1}"#}));
    assert!(annotated.review().message().contains("default-run-policy].a: unknown field"));
}

#[test]
fn the_rules_of_a_jobs_own_defaults_follow_the_clusters() {
    let rule = |action: &str, code: i32| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
    let policy = |rules| json!({"failurePolicy": {"rules": rules}}).to_string();
    let own = policy(json!([rule("RestartJob", 3), rule("FailJob", 42)]));
    let spec = jax(1).with("metadata.annotations", json!({training_api::label::DEFAULT_RUN_POLICY: own}));
    let scene = spec.submit(defaults(&policy(json!([rule("FailJob", 42)]))));
    assert_eq!(
        scene.status.defaults.unwrap()["failurePolicy"]["rules"],
        json!([rule("FailJob", 42), rule("RestartJob", 3)])
    );
}
