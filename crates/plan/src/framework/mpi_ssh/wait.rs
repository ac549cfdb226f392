//! The init container that holds `mpirun` back until its workers can be reached.
//!
//! It runs the launcher's own `ssh`, which alone knows the port that the image has chosen.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::build::init;

const NAME: &str = "wait-for-workers";
const SCRIPT: &str = include_str!("wait.sh");
const PORTS_TRIED: usize = 4;

pub(super) fn add(mpi: &MpiOverSsh, builder: &Builder, launcher: &Role, spec: &mut Value) {
    let job = &builder.job;
    let Some(worker) = job.role("Worker") else { return };
    let own_name = objects::host(builder, &job.replica_name(launcher, 0));
    let needs_own_name = mpi.is_launcher_a_host() || mpi.implementation() != MpiImplementation::OpenMPI;
    // Otherwise it waits for all of the hostfile, which follows scaling.
    let enough = launcher.awaits_others.filter(|needed| *needed < worker.replicas).map(|it| it.to_string());
    let arguments =
        [own_name, needs_own_name.to_string(), enough.unwrap_or_default(), likely_ports(launcher, worker)];
    let mut container =
        init::Maker::new(launcher, spec).like(NAME, &spec["containers"][launcher.main_position]);
    container["command"] = json!([&["sh", "-c", SCRIPT, NAME].map(String::from)[..], &arguments].concat());
    init::add(spec, container);
}

/// Ports that a template names, as in `sshd -p 2222` or `-mca plm_rsh_args "-o Port=2222"`.
fn likely_ports(launcher: &Role, worker: &Role) -> String {
    let mut ports = BTreeSet::new();
    for main in [worker, launcher].into_iter().filter_map(Role::main_container) {
        let line = [&main.command[..], &main.args].concat().join(" ").to_ascii_lowercase();
        let words = Vec::from_iter(
            line.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|it| !it.is_empty()),
        );
        let named =
            words.windows(2).filter(|pair| matches!(pair[0], "-p" | "port" | "-oport" | "--ssh-port"));
        ports.extend(named.filter_map(|pair| pair[1].parse::<u16>().ok()));
    }
    let declared = worker.main_container().into_iter().flat_map(|main| &main.ports);
    let declared =
        declared.filter_map(|port| u16::try_from(port.container_port).ok()).filter(|it| !ports.contains(it));
    let ports = ports.iter().copied().chain(declared).filter(|port| *port > 0);
    Vec::from_iter(ports.take(PORTS_TRIED).map(|port| port.to_string())).join(" ")
}
