use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::doctor::facts::{Backend, Certificate, Crd, DryRunAnswer, Trial, WebhookEntry};
use crate::doctor::needs::needs;
use crate::doctor::setup::Setup;

const NOW: &str = "2026-01-01T00:00:00Z";
const CONFIGURATION: &str = "validator.training-operator.kubeflow.org";
const TIMEOUT: &str =
    r#"Post "https://training-operator.kubeflow.svc:443/probe?timeout=3s": context deadline exceeded"#;

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn hook(name: &str) -> ValidatingWebhook {
    from(json!({
        "name": name,
        "clientConfig": {"service": {"name": "training-operator", "namespace": "kubeflow"}},
        "rules": [{"apiGroups": ["kubeflow.org"], "apiVersions": ["v1"], "resources": ["*"], "operations": ["*"]}],
    }))
}

fn entry(configuration: &str, name: &str, backend: Backend) -> WebhookEntry {
    let resource = "validatingwebhookconfiguration";
    WebhookEntry { resource, configuration: configuration.into(), hook: hook(name), backend: Some(backend) }
}

fn lapsed(mut hook: ValidatingWebhook) -> ValidatingWebhook {
    let expression = format!("timestamp(object.metadata.creationTimestamp) < timestamp('{NOW}')");
    hook.match_conditions = from(json!([{"name": "lease", "expression": expression}]));
    hook
}

fn operator(args: &[&str]) -> Operator {
    let labels = json!({"control-plane": "c"});
    let own_namespace =
        json!({"name": "HERE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}});
    let container = json!({"name": "training-operator", "args": args, "env": [own_namespace], "ports": [{"containerPort": 9443}]});
    let deployment = from(json!({
        "metadata": {"name": "training-operator", "namespace": "kubeflow"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
        "status": {"readyReplicas": 1},
    }));
    Operator {
        setup: Setup::of(&deployment).unwrap(),
        deployment,
        pods: Ok(Vec::new()),
        lease: Ok(from(json!({"spec": {"holderIdentity": "pod_1", "renewTime": NOW}}))),
        denied: Ok(Vec::new()),
        service: Ok(from(
            json!({"spec": {"selector": labels, "ports": [{"port": 443, "targetPort": 9443}]}}),
        )),
        backend: Ok(Backend::Ready),
        certificate: Ok(Certificate::Present {
            names: vec!["training-operator.kubeflow.svc".into()],
            expires: Timestamp::MAX,
        }),
        policies: Ok(Vec::new()),
        supervisor_dial: None,
        entries: Ok(Some(vec![hook("create.training-operator.kubeflow.org")])),
        probe: DryRunAnswer::Admitted {
            warnings: vec!["299 - \"training-operator answered the probe\"".into()],
        },
    }
}

fn healthy() -> Facts {
    Facts {
        kueue_settings: Ok(Default::default()),
        now: NOW.parse().unwrap(),
        saw_every_operator: true,
        search: Ok(()),
        operators: vec![operator(&["--leader-elect"])],
        crds: Kind::KUBEFLOW.map(|kind| (kind, Ok(Crd::Ours))).into(),
        webhooks: Ok(vec![entry(CONFIGURATION, "create.training-operator.kubeflow.org", Backend::Ready)]),
        mpi_operator: Ok(Vec::new()),
        has_kueue: Ok(false),
        unqueued: Vec::new(),
        claimants: Ok(Vec::new()),
        trials: vec![Trial {
            kind: "TFJob",
            namespace: "default".into(),
            outcome: DryRunAnswer::Admitted { warnings: vec![] },
        }],
    }
}

fn call_failed(webhook: &str, error: &str) -> DryRunAnswer {
    DryRunAnswer::of_refusal(&format!(
        "Internal error occurred: failed calling webhook \"{webhook}\": failed to call webhook: {error}"
    ))
}

fn probe_fails(facts: &mut Facts, error: &str) {
    facts.operators[0].probe = call_failed("probe.training-operator.kubeflow.org", error);
}

fn add_policy(facts: &mut Facts, spec: Value) {
    facts.operators[0]
        .policies
        .as_mut()
        .unwrap()
        .push(from(json!({"metadata": {"name": "closed"}, "spec": spec})));
}

/// The problems, or the warnings if there is none.
fn worst(facts: &Facts) -> Vec<String> {
    let findings = diagnose(facts, &Shell::new(&Target::default()));
    let at = |level| -> Vec<String> {
        let describe = |it: &Finding| {
            format!("{level:?} {}: {} => {}", it.check, it.message, it.cure.as_deref().unwrap_or("-"))
        };
        findings.iter().filter(|finding| finding.level == level).map(describe).collect()
    };
    Some(at(Level::Problem)).filter(|problems| !problems.is_empty()).unwrap_or_else(|| at(Level::Warning))
}

#[test]
fn a_healthy_installation_passes_every_check() {
    let findings = diagnose(&healthy(), &Shell::new(&Target::default()));
    assert!(findings.iter().all(|finding| finding.level == Level::Ok), "{findings:#?}");
}

#[test]
fn the_mpi_operator_is_a_problem_only_while_it_runs_the_same_jobs() {
    for (version, renewed, problems) in
        [("v2beta1", NOW, 1), ("v2beta1", "2025-01-01T00:00:00Z", 0), ("v1", NOW, 0)]
    {
        let lease =
            json!({"metadata": {"namespace": "mpi"}, "spec": {"holderIdentity": "a", "renewTime": renewed}});
        let operators = vec![operator(&["--mpijob-version", version])];
        let found = worst(&Facts { operators, mpi_operator: Ok(vec![from(lease)]), ..healthy() });
        assert!(found.len() == problems && found.iter().all(|it| it.contains("-n mpi scale")), "{found:?}");
    }
}

#[test]
fn a_queue_label_that_nothing_obeys_is_reported() {
    for (flag, has_kueue, unqueued, words) in [
        ("--kueue=false", true, vec![Kind::Jax], Some("kueue.enabled")),
        ("--kueue=false", true, vec![], None),
        ("--kueue", false, vec![], Some("wait for ever")),
    ] {
        let found = worst(&Facts {
            operators: vec![operator(&[flag])],
            has_kueue: Ok(has_kueue),
            unqueued,
            ..healthy()
        });
        assert!(
            found.len() == words.iter().count() && words.is_none_or(|it| found[0].contains(it)),
            "{found:?}"
        );
    }
}

#[test]
fn each_mismatch_with_kueues_settings_names_its_cure() {
    let kinds =
        Kind::KUBEFLOW.map(|kind| format!("{}.{}.kubeflow.org", kind.name(), kind.version())).join(", ");
    let (manage, selector) = ("--kueue-manage-jobs-without-queue-name", "managedJobsNamespaceSelector");
    for (flag, kinds, more, words) in [
        ("--kueue", &*kinds, String::new(), None),
        ("--kueue", "", String::new(), Some("TFJob.v1.kubeflow.org")),
        ("--kueue", &kinds, "manageJobsWithoutQueueName: true".into(), Some("outside all quota")),
        (manage, &kinds, "manageJobsWithoutQueueName: true".into(), None),
        (manage, &kinds, String::new(), Some("queue-name=false")),
        ("--kueue", &kinds, format!("{selector}: {{matchLabels: {{a: b}}}}"), Some("selector='a=b'")),
        ("--kueue-namespace-selector=a==b", &kinds, format!("{selector}: {{matchLabels: {{a: b}}}}"), None),
    ] {
        let text = format!("integrations: {{externalFrameworks: [{kinds}]}}\n{more}");
        let found = worst(&Facts {
            operators: vec![operator(&["--kueue", flag])],
            has_kueue: Ok(true),
            kueue_settings: crate::doctor::kueue::KueueSettings::read(&text),
            ..healthy()
        });
        assert!(
            found.len() == words.iter().count() && words.is_none_or(|it| found[0].contains(it)),
            "{flag} {text}: {found:?}"
        );
    }
}

#[test]
fn each_fault_is_reported_once_at_its_cause() {
    type Case = (fn(&mut Facts), &'static [&'static str]);
    let cases: &[Case] = &[
        (|f| f.operators.push(operator(&[])), &["Problem operators", "both run"]),
        (|f| f.now += jiff::SignedDuration::from_mins(5), &["Problem leader", "5m0s ago"]),
        (
            |f| _ = f.crds.insert(Kind::Jax, Ok(Crd::Missing)),
            &["Warning crds: JAXJob: no CRD", "-f config/base/crds/jaxjobs.yaml"],
        ),
        (|f| _ = f.crds.insert(Kind::Mpi, Ok(Crd::Foreign)), &["Warning crds: MPIJob", "another project's"]),
        (|f| _ = f.crds.insert(Kind::Mpi, Ok(Crd::Terminating)), &["Problem crds", "being deleted"]),
        (|f| f.crds.values_mut().for_each(|crd| *crd = Ok(Crd::Missing)), &["Problem crds"]),
        (|f| f.crds.values_mut().for_each(|crd| *crd = Ok(Crd::Older)), &["Warning crds", "upstream's CRD"]),
        (
            |f| f.operators[0].denied = Ok(needs(&f.operators[0].setup)[..2].into()),
            &["may not get/list pytorchjobs"],
        ),
        (|f| f.operators[0].entries = Ok(None), &["Problem webhook", "is missing"]),
        (
            |f| f.operators[0].probe = DryRunAnswer::Admitted { warnings: vec![] },
            &["does not match the probe"],
        ),
        (|f| probe_fails(f, TIMEOUT), &["Problem webhook: a firewall", "TCP 9443", "Creates of jobs fail"]),
        (
            |f| probe_fails(f, "Post \"/probe?timeout=3s\": EOF"),
            &["Problem webhook: the API server's call fails"],
        ),
        (
            |f| probe_fails(f, "x509: certificate signed by unknown authority"),
            &["does not trust", "caBundle"],
        ),
        (
            |f| {
                f.operators[0].entries = Ok(Some(vec![lapsed(hook("create.training-operator.kubeflow.org"))]))
            },
            &["has not switched it on"],
        ),
        (
            |f| {
                probe_fails(f, TIMEOUT);
                add_policy(
                    f,
                    json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]}),
                );
            },
            &["Problem network policy: NetworkPolicy closed closes port 9443", "allow-webhook"],
        ),
        (
            |f| {
                f.operators[0].deployment.status = None;
                add_policy(f, json!({"policyTypes": ["Egress"]}));
            },
            &["Problem pods", "keeps the operator from the API server", "allow-api-server"],
        ),
        (
            |f| {
                probe_fails(f, "x509: certificate has expired");
                f.operators[0].certificate = Ok(Certificate::Present { names: vec![], expires: f.now });
            },
            &["Problem certificate", "expired at 2026-01-01"],
        ),
        (
            |f| {
                probe_fails(f, "no service port 443 found");
                f.operators[0].service = Ok(from(json!({"spec": {"ports": [{"port": 8080}]}})));
            },
            &["Problem service", "no port 443", "/spec/ports/-"],
        ),
        (
            |f| {
                f.webhooks.as_mut().unwrap().push(entry(
                    CONFIGURATION,
                    "validator.tfjob.training-operator.kubeflow.org",
                    Backend::Ready,
                ))
            },
            &["Warning leftovers", r#"{"$patch":"delete","name":"validator.tfjob"#],
        ),
        (
            |f| f.operators = vec![operator(&["-webhook", "off"])],
            &["Problem leftovers", "serves no webhook", "kubectl delete"],
        ),
        (
            |f| {
                let old = entry("old", "create.training-operator.kubeflow.org", Backend::NoService);
                f.webhooks.as_mut().unwrap().push(WebhookEntry { hook: lapsed(old.hook.clone()), ..old });
            },
            &["Warning leftovers", "blocks nothing"],
        ),
        (
            |f| f.webhooks.as_mut().unwrap().push(entry("queue", "v.queue.io", Backend::NoEndpoints)),
            &["Warning neighbours", "has no ready pod", "Ignore"],
        ),
        (
            |f| {
                f.webhooks.as_mut().unwrap().push(entry("queue", "v.queue.io", Backend::NoService));
                f.trials[0].outcome = call_failed("v.queue.io", "service not found");
            },
            &[
                "Problem neighbours",
                "refuses every TFJob in default",
                "delete validatingwebhookconfiguration queue",
            ],
        ),
    ];
    for (damage, words) in cases {
        let mut facts = healthy();
        damage(&mut facts);
        let found = worst(&facts);
        assert!(
            found.len() == 1 && words.iter().all(|word| found[0].contains(word)),
            "wanted {words:?}, got {found:#?}"
        );
    }
}

#[test]
fn policies_add_up() {
    for (rule, opens) in [
        (json!({}), true),
        (json!({"ports": [{"port": 9443}]}), true),
        (json!({"ports": [{"port": "webhook-server"}]}), true),
        (json!({"ports": [{"port": 9000, "endPort": 9999}]}), true),
        (json!({"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}), true),
        (json!({"ports": [{"port": 443}]}), false),
        (json!({"ports": [{"port": 9443, "protocol": "UDP"}]}), false),
        (json!({"from": [{"namespaceSelector": {}}]}), false),
    ] {
        let mut facts = healthy();
        add_policy(&mut facts, json!({"policyTypes": ["Ingress"]}));
        add_policy(&mut facts, json!({"policyTypes": ["Ingress"], "ingress": [rule]}));
        assert_eq!(network::blocking_policy(&facts.operators[0]).is_none(), opens, "{rule}");
    }
}

#[test]
fn flags_are_read_as_go_reads_them() {
    let setup = operator(&[
        "-leader-elect",
        "-namespace",
        "$(HERE)",
        "--enable-scheme=TFJob",
        "-enable-scheme",
        "mxjob",
    ])
    .setup;
    assert_eq!((setup.watched.as_deref(), setup.lease.is_some()), (Some("kubeflow"), true));
    assert_eq!(setup.kinds, [Kind::TensorFlow]);
}

#[test]
fn commands_reach_the_same_cluster_and_keep_words_whole() {
    let shell = Shell::new(&Target { context: Some("it's mine".into()), ..Target::default() });
    assert_eq!(shell.kubectl(&["get", "a;b"]), r"kubectl --context 'it'\''s mine' get 'a;b'");
}

#[test]
fn the_path_of_supervisors_is_followed_when_there_is_an_agent_image() {
    type Case = (fn(&mut Facts), &'static str);
    let cases: [Case; 5] = [
        (|_| {}, ""),
        (|f| f.operators[0].service = operator(&[]).service, "has no port 9444"),
        (|f| f.operators[0].supervisor_dial = Some(Err("refused".into())), "does not answer: refused"),
        (
            |f| add_policy(f, json!({"policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": 9443}]}]})),
            "closed closes port 9444 to job pods",
        ),
        (
            |f| {
                let from_jobs =
                    json!({"from": [{"namespaceSelector": {}}], "ports": [{"port": "supervisors"}]});
                add_policy(
                    f,
                    json!({"policyTypes": ["Ingress"], "ingress": [{"ports": [{"port": 9443}]}, from_jobs]}),
                )
            },
            "",
        ),
    ];
    for (fault, words) in cases {
        let mut facts = Facts { operators: vec![operator(&["--agent-image=self"])], ..healthy() };
        let service = facts.operators[0].service.as_mut().unwrap().as_mut().unwrap();
        service.spec.as_mut().unwrap().ports.as_mut().unwrap().push(from(json!({"port": 9444})));
        fault(&mut facts);
        let found = worst(&facts);
        assert!(found.len() == usize::from(!words.is_empty()) && found.concat().contains(words), "{found:?}");
    }
}
