//! When each replica last wrote to its log, which is its last sign of life. It needs no supervisor.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};

use crate::cluster::Cluster;
use crate::job::Job;
use crate::job::replicas::{Replica, main_container};

const READS_AT_ONCE: usize = 16;
/// For all of them. The kubelet of a lost node never answers.
const TIME_ALLOWED: Duration = Duration::from_secs(2);
/// Room for the time with which a line starts.
const BYTES: i64 = 64;

/// By the names of the replicas. Those whose logs are empty or cannot be read are left out.
pub(super) type LastOutput = HashMap<String, Timestamp>;

pub(super) async fn read(cluster: &Cluster, job: &Job, replicas: Vec<&Replica<'_>>) -> LastOutput {
    let api = Api::<Pod>::namespaced(cluster.streams.clone(), &cluster.namespace);
    let read_one = async |replica: &Replica<'_>| {
        let parameters = LogParams {
            container: main_container(job, replica).map(String::from),
            tail_lines: Some(1),
            limit_bytes: Some(BYTES),
            timestamps: true,
            ..LogParams::default()
        };
        let start =
            api.logs(&replica.pod.filter(|_| replica.is_running())?.name_any(), &parameters).await.ok()?;
        Some((replica.name.clone(), start.split(' ').next()?.parse().ok()?))
    };
    let reads = stream::iter(replicas).map(read_one).buffer_unordered(READS_AT_ONCE);
    reads.take_until(tokio::time::sleep(TIME_ALLOWED)).filter_map(std::future::ready).collect().await
}
