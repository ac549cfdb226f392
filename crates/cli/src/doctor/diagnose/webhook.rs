//! The path from the API server to an operator's webhook, step by step.

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;
use training_api::installation::{CREATE_ENTRY, PROBE_ANSWER, PROBE_ENTRY};

use super::operator::ready;
use super::{Check, Finding, Level, Shell, network};
use crate::doctor::facts::{Backend, Certificate, DryRunAnswer, Operator, is_in_force};

const WEBHOOK: Check = Check("webhook");

pub(super) fn check(operator: &Operator, now: Timestamp, shell: &Shell) -> Vec<Finding> {
    if !operator.setup.serves_webhook {
        return vec![WEBHOOK.ok("this operator serves none")];
    }
    let mut findings = vec![
        Check("service").given(&operator.service, |found| service(operator, found.as_ref(), shell)),
        Check("certificate").given(&operator.certificate, |found| certificate(operator, found, now, shell)),
        Check("network policy").given(&operator.policies, |_| policies(operator, shell)),
    ];
    let has_cause = ready(operator) == 0 || findings.iter().any(|finding| finding.level == Level::Problem);
    findings.push(WEBHOOK.given(&operator.entries, |entries| {
        match entries {
            Some(entries) => path(operator, entries, has_cause, now, shell),
            None => WEBHOOK
                .problem(format!(
                    "configuration {} is missing, so only the CRDs check jobs",
                    operator.setup.configuration
                ))
                .cure(shell.reapply(operator)),
        }
    }));
    findings
}

fn service(operator: &Operator, service: Option<&Service>, shell: &Shell) -> Finding {
    let check = Check("service");
    let (name, port) = (&operator.setup.service, operator.setup.port);
    let Some(spec) = service.and_then(|service| service.spec.as_ref()) else {
        return check.problem(format!("Service {name} is missing")).cure(shell.reapply(operator));
    };
    let patch = |change: serde_json::Value| {
        shell.kubectl_at(
            operator,
            &["patch", "service", name, "--type=json", "-p", &json!([change]).to_string()],
        )
    };
    let ports = spec.ports.as_deref().unwrap_or_default();
    let Some(index) = ports.iter().position(|open| open.port == 443) else {
        let value = json!({"name": "webhook-server", "port": 443, "targetPort": port});
        let path = match ports.iter().position(|open| open.name.as_deref() == Some("webhook-server")) {
            Some(index) => json!({"op": "replace", "path": format!("/spec/ports/{index}"), "value": value}),
            None => json!({"op": "add", "path": "/spec/ports/-", "value": value}),
        };
        return check.problem(format!("Service {name} has no port 443")).cure(patch(path));
    };
    if let Some(IntOrString::Int(target)) = ports[index].target_port
        && target != port
    {
        let cure =
            patch(json!({"op": "add", "path": format!("/spec/ports/{index}/targetPort"), "value": port}));
        return check.problem(format!("Service {name} sends port 443 to {target}, not to {port}")).cure(cure);
    }
    let labels = network::pod_labels(operator);
    if spec.selector.iter().flatten().any(|(key, value)| labels.get(key) != Some(value)) {
        let own = &operator.deployment.spec.selector.match_labels;
        let cure = patch(json!({"op": "add", "path": "/spec/selector", "value": own}));
        return check.problem(format!("Service {name} does not select the operator's pods")).cure(cure);
    }
    check.given(&operator.backend, |backend| match backend {
        Backend::Ready => check.ok(format!("{name}:443 has a ready endpoint")),
        _ if ready(operator) == 0 => check.skipped("no endpoints until a pod is ready"),
        _ => check.problem(format!("Service {name} has no ready endpoint, although a pod is ready")).look(
            shell.kubectl_at(
                operator,
                &["get", "endpointslices", "-l", &format!("kubernetes.io/service-name={name}")],
            ),
        ),
    })
}

fn certificate(operator: &Operator, certificate: &Certificate, now: Timestamp, shell: &Shell) -> Finding {
    let check = Check("certificate");
    let setup = &operator.setup;
    let (secret, wanted) = (&setup.secret, format!("{}.{}.svc", setup.service, setup.namespace));
    let covers = |name: &String| *name == wanted || *name == format!("*.{}.svc", setup.namespace);
    let fault = match certificate {
        Certificate::Missing => "holds no certificate".into(),
        Certificate::Unreadable => "holds a tls.crt that is no PEM certificate".into(),
        Certificate::Present { expires, .. } if *expires <= now => {
            format!("holds a certificate that expired at {expires}")
        }
        Certificate::Present { names, .. } if !names.iter().any(covers) => {
            format!("holds a certificate for [{}], not for {wanted}", names.join(", "))
        }
        Certificate::Present { expires, .. } => return check.ok(format!("for {wanted}, until {expires}")),
    };
    if !setup.issues_certificate {
        let finding = check.problem(format!(
            "Secret {secret} {fault}; with --cert-source=external, its issuer has to mend that"
        ));
        finding.look(shell.kubectl_at(operator, &["describe", "certificates.cert-manager.io"]))
    } else if ready(operator) == 0 && *certificate == Certificate::Missing {
        check.skipped("none until the operator runs")
    } else {
        check
            .problem(format!("Secret {secret} {fault}, and the leader has not replaced it"))
            .look(shell.logs(operator))
    }
}

fn is_answered(operator: &Operator) -> bool {
    matches!(&operator.probe, DryRunAnswer::Admitted { warnings } if warnings.iter().any(|text| text.contains(PROBE_ANSWER)))
}

/// A policy drops packets silently or, with some network plugins, refuses the connection.
fn is_dropped(error: &str) -> bool {
    ["deadline exceeded", "timeout", "Timeout", "timed out", "no route to host", "connection refused"]
        .iter()
        .any(|sign| error.replace("?timeout=", "").contains(sign))
}

fn policies(operator: &Operator, shell: &Shell) -> Finding {
    let check = Check("network policy");
    let port = operator.setup.port;
    let Some(names) = network::blocking_policy(operator) else {
        return check.ok(format!("none closes port {port}"));
    };
    let cure = network::open_ingress(operator, shell, "allow-webhook", operator.setup.port);
    match &operator.probe {
        _ if is_answered(operator) => {
            check.ok(format!("{names} selects the pods, and the API server gets through"))
        }
        DryRunAnswer::CallFailed { error, .. } if is_dropped(error) => {
            check.problem(format!("NetworkPolicy {names} closes port {port} to the API server")).cure(cure)
        }
        _ => {
            check.warning(format!("NetworkPolicy {names} may close port {port} to the API server")).cure(cure)
        }
    }
}

fn path(
    operator: &Operator,
    entries: &[ValidatingWebhook],
    has_cause: bool,
    now: Timestamp,
    shell: &Shell,
) -> Finding {
    let setup = &operator.setup;
    let Some(create) = entries.iter().find(|entry| entry.name == CREATE_ENTRY) else {
        return WEBHOOK.warning(
            "the configuration is upstream's, which refuses every job whenever the operator is unreachable; \
             an upgrade by manifests replaces it (docs/migrating.md)",
        );
    };
    let is_on = is_in_force(create, now);
    let effect =
        if is_on { "Creates of jobs fail for now" } else { "Jobs are admitted, checked by the CRDs alone" };
    let mut services = entries.iter().filter_map(|entry| entry.client_config.service.as_ref());
    if let Some(other) = services.find(|to| to.name != setup.service || to.namespace != setup.namespace) {
        let message = format!(
            "the configuration calls Service {}/{}, which is not this operator's",
            other.namespace, other.name
        );
        return WEBHOOK.problem(message).cure(shell.reapply(operator));
    }
    match &operator.probe {
        _ if is_answered(operator) && is_on => WEBHOOK.ok("the API server reaches it, and it checks jobs"),
        _ if is_answered(operator) => WEBHOOK
            .problem(
                "the API server reaches it, but the leader has not switched it on, which takes a few seconds",
            )
            .look(shell.logs(operator)),
        DryRunAnswer::Admitted { .. } => WEBHOOK
            .problem(format!(
                "entry {PROBE_ENTRY} is missing or does not match the probe, so the webhook stays off"
            ))
            .cure(shell.reapply(operator)),
        DryRunAnswer::CallFailed { webhook, error } if webhook == PROBE_ENTRY => {
            let failure = if has_cause {
                WEBHOOK.warning(format!("unreachable, for the reason above. {effect}"))
            } else if error.contains("x509") || error.contains("unable to load root certificates") {
                untrusted(operator, entries.len(), effect, shell)
            } else if is_dropped(error) {
                WEBHOOK.problem(format!(
                    "a firewall or a network plugin's own policy drops the API server's traffic: allow TCP {} from \
                     the control plane to the pods. {effect}",
                    setup.port
                ))
                .look(shell.kubectl_at(operator, &["get", "endpointslices", "-l", &format!("kubernetes.io/service-name={}", setup.service)]))
            } else {
                WEBHOOK.problem(format!("the API server's call fails. {effect}")).look(shell.logs(operator))
            };
            Finding { message: format!("{} ({error})", failure.message), ..failure }
        }
        DryRunAnswer::CallFailed { webhook, error } => {
            WEBHOOK.problem(format!("webhook {webhook} fails on the probe, so ours stays off: {error}"))
        }
        DryRunAnswer::Denied(message) => {
            WEBHOOK.problem(format!("a policy refuses the probe, so the webhook stays off: {message}"))
        }
        DryRunAnswer::NotTried(reason) => WEBHOOK.skipped(reason),
    }
}

fn untrusted(operator: &Operator, entries: usize, effect: &str, shell: &Shell) -> Finding {
    let setup = &operator.setup;
    let read =
        shell.kubectl_at(operator, &["get", "secret", &setup.secret, "-o", r"jsonpath={.data.ca\.crt}"]);
    let patch = shell.kubectl(&[
        "patch",
        "validatingwebhookconfiguration",
        &setup.configuration,
        "--type=json",
        "-p",
    ]);
    let change = |index| {
        format!(r#"{{"op":"add","path":"/webhooks/{index}/clientConfig/caBundle","value":"'"$CA"'"}}"#)
    };
    let changes: Vec<String> = (0..entries).map(change).collect();
    WEBHOOK
        .problem(format!("the API server does not trust the certificate: caBundle lacks its CA. {effect}"))
        .cure(format!("CA=$({read}) && {patch} '[{}]'", changes.join(",")))
}
