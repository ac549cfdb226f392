//! Headless Services. None publishes unready addresses: a name that resolves is how peers know a pod runs.

use serde_json::{Value, json};
use training_api::ServiceMode;
use training_api::resources::Resource;

use super::Builder;
use super::identity::{owned_object, selector_labels};
use crate::model::{Port, Replica, Role};

/// No replica's name ends so, and no valid job's name is too long for it.
pub(crate) fn shared_service_name(job: &str) -> String {
    format!("{job}-pods")
}

impl Builder {
    /// The Services that the job needs: one for each replica, or one for none.
    pub(crate) fn served_replicas(&self) -> Vec<Option<Replica>> {
        match self.service_mode {
            _ if self.job.description.port.is_none() => Vec::new(),
            ServiceMode::PerReplica => self.job.replicas().map(Some).collect(),
            ServiceMode::Shared => vec![None],
        }
    }

    pub(crate) fn service_name(&self, replica: Option<Replica>) -> String {
        replica.map_or_else(|| shared_service_name(&self.job.name), |replica| self.job.pod_name(replica))
    }

    /// One replica's Service, or the shared one.
    pub(crate) fn service(&self, replica: Option<Replica>) -> Value {
        let labels: Value = selector_labels(&self.job, replica).into_iter().collect();
        let mut service = owned_object(&self.job, Resource::Service, &self.service_name(replica));
        service["metadata"]["labels"] = labels.clone();
        service["spec"] = json!({"clusterIP": "None", "selector": labels});
        if let Some(replica) = replica {
            service["spec"]["ports"] = self.service_ports(&self.job.roles[replica.role]).into();
        }
        service
    }

    /// A Service needs every port named, and names and numbers distinct.
    fn service_ports(&self, role: &Role) -> Vec<Value> {
        let added = self.added_port(role);
        let declared: Vec<&Port> =
            role.main_container().into_iter().flat_map(|main| &main.ports).chain(&added).collect();
        let mut ports: Vec<Value> = Vec::new();
        for port in &declared {
            let (number, protocol) = (port.container_port, port.protocol());
            if ports.iter().any(|earlier| earlier["port"] == number && earlier["protocol"] == protocol) {
                continue;
            }
            let mut name = port.name.clone();
            if name.is_empty() || ports.iter().any(|earlier| earlier["name"] == *name) {
                // Longer than the 15 characters of any name that a container may give a port.
                name = format!("unnamed-port-{}-{number}", protocol.to_ascii_lowercase());
            }
            ports.push(json!({"name": name, "port": number, "protocol": protocol}));
        }
        ports
    }
}
