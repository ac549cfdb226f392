//! `nodes`: what the operator remembers of the nodes that jobs have failed on.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::Serialize;
use serde_json::json;
use training_api::{brief_duration, installation};
use training_plan::nodes::{Evidence, NodeMemory, Suspicion};

use crate::cluster::{Target, object_name};
use crate::doctor::setup::Setup;
use crate::terminal::{self, BAD, BOLD, BUSY, FAINT, Format, PLAIN, count, span};

const NAMES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show each failure on this node
    #[arg(value_parser = object_name)]
    node: Option<String>,
    /// Forget the evidence against the node, as after a repair
    #[arg(long, requires = "node", conflicts_with = "output")]
    clear: bool,
    /// Print the nodes and their evidence as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeView {
    name: String,
    avoided: Suspicion,
    lost_seconds: i64,
    /// Oldest first.
    evidence: Vec<Evidence>,
}

#[derive(Debug)]
pub(crate) struct OperatorUnknown(&'static str);

impl std::fmt::Display for OperatorUnknown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; name its namespace with -n", self.0)
    }
}

/// Each operator's ConfigMap, as its namespace's API and its name. A look-alike in a tenant's namespace is not read.
async fn memories(client: &Client, namespace: Option<&str>) -> anyhow::Result<Vec<(Api<ConfigMap>, String)>> {
    let operators = Setup::find_all(client, namespace).await;
    let operators = match namespace {
        Some(_) => operators.context("cannot look for the operator")?,
        None => operators.context(OperatorUnknown("cannot look for the operator"))?,
    };
    let mut places =
        BTreeSet::from_iter(operators.into_iter().map(|(setup, _)| (setup.namespace, setup.service)));
    if places.is_empty() {
        // An operator that runs outside the cluster has no Deployment.
        let namespace = namespace.context(OperatorUnknown("found no operator"))?;
        places.insert((namespace.into(), installation::SERVICE.into()));
    }
    let open = |(namespace, service): (String, String)| {
        (Api::namespaced(client.clone(), &namespace), installation::node_memory(&service))
    };
    Ok(places.into_iter().map(open).collect())
}

async fn read(api: &Api<ConfigMap>, name: &str) -> anyhow::Result<NodeMemory> {
    let stored = api.get_opt(name).await.context("cannot read the operator's memory of nodes")?;
    Ok(NodeMemory::from_data(&stored.and_then(|it| it.data).unwrap_or_default()))
}

/// Those that are avoided come first, and among them the costliest.
pub(crate) async fn list(
    client: &Client,
    namespace: Option<&str>,
    now: Timestamp,
) -> anyhow::Result<Vec<NodeView>> {
    let mut nodes = Vec::new();
    for (api, name) in memories(client, namespace).await? {
        nodes.extend(read(&api, &name).await?.nodes(now).map(|(name, evidence, avoided)| NodeView {
            name: name.into(),
            avoided,
            lost_seconds: evidence.iter().fold(0, |sum, it| it.lost_seconds.saturating_add(sum)),
            evidence: evidence.to_vec(),
        }));
    }
    nodes.sort_by_key(|node| std::cmp::Reverse((node.avoided.until().is_some(), node.lost_seconds)));
    Ok(nodes)
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let (cluster, namespace, now) = (target.connect().await?, target.namespace.as_deref(), Timestamp::now());
    let mut nodes = list(&cluster.client, namespace, now).await?;
    if let Some(name) = &args.node {
        nodes.retain(|node| node.name == *name);
        if nodes.is_empty() {
            bail!("no failure of the last day points at node {name}");
        }
    }
    match (&args.node, args.output) {
        (Some(node), _) if args.clear => clear(&cluster.client, namespace, node).await?,
        (_, Some(format)) => format.print(&nodes)?,
        (Some(_), _) => terminal::print(&format!("{}\n{}", summary(&nodes, now), details(&nodes, now)))?,
        _ if nodes.is_empty() => terminal::remark("No failure of the last day points at a node.\n"),
        _ => terminal::print(&summary(&nodes, now))?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn clear(client: &Client, namespace: Option<&str>, node: &str) -> anyhow::Result<()> {
    for (api, name) in memories(client, namespace).await? {
        if read(&api, &name).await?.to_data().contains_key(node) {
            let patch = Patch::Merge(json!({"data": {node: null}}));
            api.patch(&name, &PatchParams::default(), &patch)
                .await
                .with_context(|| format!("cannot clear node {node}"))?;
        }
    }
    Ok(terminal::print(&format!(
        "Cleared node {node}. Only the jobs that failed on it may still avoid it.\n"
    ))?)
}

fn some_of(names: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => names.join(","),
        more => format!("{} and {more} more", names[..NAMES_SHOWN].join(",")),
    }
}

fn cause(evidence: &Evidence) -> String {
    match evidence.exit_code.filter(|_| evidence.reason == "Error") {
        Some(code) => format!("exit {code}"),
        None => evidence.reason.clone(),
    }
}

fn summary(nodes: &[NodeView], now: Timestamp) -> String {
    let row = |node: &NodeView| {
        let (avoided, evidence) = (&node.avoided, &node.evidence);
        let avoided_by = match avoided.everywhere_until {
            Some(_) => (BAD, "all".into()),
            None if avoided.namespaces.is_empty() => (FAINT, "-".into()),
            None => (BUSY, some_of(avoided.namespaces.keys().cloned())),
        };
        vec![
            (BOLD, node.name.clone()),
            avoided_by,
            (PLAIN, avoided.until().map_or("-".into(), |until| span(now, until))),
            (PLAIN, brief_duration(node.lost_seconds)),
            (PLAIN, format!("{}: {}", count(evidence.len(), "failure"), some_of(evidence.iter().map(cause)))),
            (PLAIN, some_of(evidence.iter().map(|it| format!("{}/{}", it.namespace, it.job)))),
        ]
    };
    terminal::table(
        &["NODE", "AVOIDED BY", "FOR", "LOST", "EVIDENCE", "JOBS"],
        nodes.iter().map(row).collect(),
    )
}

fn details(nodes: &[NodeView], now: Timestamp) -> String {
    let row = |it: &Evidence| {
        let source = if it.from_cluster { "cluster" } else { "program" };
        let cells = [
            span(it.time, now),
            it.namespace.clone(),
            it.job.clone(),
            it.kind.clone(),
            cause(it),
            source.into(),
            brief_duration(it.lost_seconds),
        ];
        Vec::from(cells.map(|cell| (PLAIN, cell)))
    };
    let rows = nodes.iter().flat_map(|node| &node.evidence).map(row);
    terminal::table(&["AGE", "NAMESPACE", "JOB", "KIND", "CAUSE", "TOLD BY", "LOST"], rows.collect())
}
