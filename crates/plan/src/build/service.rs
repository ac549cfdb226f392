//! Headless Services. None publishes unready addresses: a name that resolves is how peers know a pod runs.

use serde_json::{Value, json};

use super::Builder;
use crate::Resource;
use crate::job::{Port, Role, Seat};

/// No replica's name ends so, and no valid job's name is too long for it.
pub(crate) fn shared_service_name(job: &str) -> String {
    format!("{job}-pods")
}

impl Builder {
    pub(crate) fn service_name(&self, seat: Option<Seat>) -> String {
        seat.map_or_else(|| shared_service_name(&self.job.name), |seat| self.job.seat_name(seat))
    }

    /// One replica's Service, or the shared one.
    pub(crate) fn service(&self, seat: Option<Seat>) -> Value {
        let labels: Value = self.labels(seat).into_iter().collect();
        let mut service = self.object(Resource::Service, &self.service_name(seat));
        service["metadata"]["labels"] = labels.clone();
        service["spec"] = json!({"clusterIP": "None", "selector": labels});
        if let Some(seat) = seat {
            service["spec"]["ports"] = self.service_ports(&self.job.roles[seat.role]).into();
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
