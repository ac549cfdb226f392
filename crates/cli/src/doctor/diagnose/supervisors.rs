//! The path from job pods to the operator's port for supervisors.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Check, Finding, Shell, network};
use crate::doctor::facts::Operator;

const PATH: Check = Check("supervisors");

/// Jobs run without it, so its faults are warnings.
pub(super) fn check(operator: &Operator, shell: &Shell) -> Option<Finding> {
    let (port, name) = (i32::from(operator.setup.supervisor_port?), &operator.setup.service);
    let fault = |cause: String| PATH.warning(format!("no job can restart in place: {cause}"));
    Some(PATH.given(&operator.service, |service| {
        let mut ports = service.iter().flat_map(|it| &it.spec).flat_map(|spec| spec.ports.iter().flatten());
        let is_served = ports.any(|open| {
            let is_another = matches!(open.target_port, Some(IntOrString::Int(target)) if target != port);
            open.port == port && !is_another
        });
        if !is_served && operator.setup.supervisor_host.is_none() {
            return fault(format!("the Service {name} has no port {port}")).cure(shell.reapply(operator));
        }
        if let Some(policy) = network::blocking_supervisors(operator, port) {
            let cause = format!("the NetworkPolicy {policy} closes port {port} to job pods");
            return fault(cause).cure(network::open_ingress(operator, shell, "allow-supervisors", port));
        }
        match &operator.supervisor_dial {
            Some(Ok(())) => PATH.ok(format!("port {port} answers")),
            Some(Err(error)) => {
                fault(format!("port {port} does not answer: {error}")).look(shell.logs(operator))
            }
            None => {
                PATH.ok(format!("nothing closes port {port}; doctor dials it only when it runs in a pod"))
            }
        }
    }))
}
