//! Creates a job with its code and a place for its results, and follows it.

use std::process::ExitCode;

use anyhow::Context;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use training_api::{Kind, label};

use super::code::Code;
use super::names::suffix;
use super::pod::PodSpec;
use super::{checkpoints, results, site, storage};
use crate::cluster::{self, Cluster};
use crate::job::Job;
use crate::job::follow::Follower;
use crate::job::results::{PROJECT, Results};
use crate::terminal::{BUSY, paint};
use crate::{INTERRUPTED, logs, terminal, wait};

/// Where a job's results should go.
pub(crate) enum Keeping {
    /// On this claim of the user's.
    On(String),
    /// On a new claim of this size.
    NewClaim(String),
    /// Nowhere, for this reason.
    Not(String),
}

pub(crate) struct Launch {
    kind: Kind,
    pub job: Value,
    code: Code,
    /// Nothing for a job that was not submitted with a folder, or has a volume of the user's in its place.
    keeping: Option<Keeping>,
}

impl Launch {
    pub(crate) fn new(kind: Kind, mut job: Value, archive: &[u8], keeping: Keeping) -> Launch {
        let code = Code::new(job["metadata"]["name"].as_str().unwrap_or_default(), archive);
        let keeping = Some(keeping).filter(|_| !archive.is_empty() && results::is_in_scratch(kind, &mut job));
        let mut launch = Launch { kind, job, code, keeping };
        match &launch.keeping {
            Some(Keeping::On(claim)) => launch.keep(&Results::new(Some(claim), &launch.unique_name())),
            _ if archive.is_empty() => {}
            _ => launch.add_unpacking(),
        }
        launch
    }

    fn unique_name(&self) -> String {
        format!("{}-{}", self.job["metadata"]["name"].as_str().unwrap_or_default(), suffix())
    }

    fn add_unpacking(&mut self) {
        PodSpec::of_each_role(self.kind, &mut self.job["spec"])
            .for_each(|(_, pod)| self.code.add_unpacking(pod));
    }

    fn keep(&mut self, results: &Results) {
        results::keep(self.kind, &mut self.job, results);
        self.add_unpacking();
    }

    /// Says where the results will be, or that they will be lost. Returns a claim that it made.
    async fn provide_for_results(&mut self, cluster: &Cluster) -> Option<String> {
        let own = Results::new(None, &self.unique_name());
        let made = match self.keeping.as_ref()? {
            Keeping::On(_) => Ok(None),
            Keeping::NewClaim(size) => {
                let made = storage::make_claim(cluster, self.kind, &self.job, &own.claim, size).await;
                made.map(|()| Some(size.clone())).map_err(|error| cluster::explain(error.as_ref()))
            }
            Keeping::Not(why) => Err(why.clone()),
        };
        let text = match &made {
            Ok(Some(size)) => {
                storage::let_any_user_write(cluster, self.kind, &mut self.job).await;
                self.keep(&own);
                format!("What it writes into {PROJECT} is kept on the new claim {} of {size}.", own.claim)
            }
            Ok(None) => {
                let place = self.job["metadata"]["annotations"][label::RESULTS].as_str().unwrap_or_default();
                format!("What it writes into {PROJECT} is kept in {place}.")
            }
            Err(why) => paint(
                BUSY,
                format!(
                    "What it writes into {PROJECT} will be lost with its pods, since {why}. A claim in --checkpoints can keep it."
                ),
            ),
        };
        terminal::remark(&(text + "\n"));
        made.ok()?.map(|_| own.claim)
    }

    pub(super) fn objects(self, namespace: Option<&str>) -> impl Iterator<Item = Value> {
        [self.job].into_iter().chain(self.code.parts).map(move |mut object| {
            namespace.inspect(|namespace| object["metadata"]["namespace"] = (*namespace).into());
            object
        })
    }

    /// The job comes first, so that no code is ever without its owner.
    async fn create(self, cluster: &Cluster) -> anyhow::Result<Job> {
        let (kind, post) = (self.kind, PostParams::default());
        let jobs = cluster::jobs(&cluster.client, kind, Some(&cluster.namespace));
        let job = match jobs.create(&post, &serde_json::from_value(self.job)?).await {
            Err(kube::Error::Api(status)) if status.code == 404 && !status.message.contains("namespaces") => {
                let cure = match kind {
                    Kind::Mpi => "try --kind mpi-v2beta1, or ask the doctor subcommand what it has",
                    Kind::MpiV2 => "try --kind mpi, or ask the doctor subcommand what it has",
                    _ => "the doctor subcommand says what it has",
                };
                anyhow::bail!("this cluster has no {kind} of {}; {cure}", kind.api_version())
            }
            created => Job::new(kind, created.context("cannot create the job")?)?,
        };
        if let Err(error) = self.code.store(cluster, &job).await {
            let fate = match job.delete(cluster).await {
                Ok(()) => "so the job was deleted again".into(),
                Err(_) => format!("so {job} will not start; delete it"),
            };
            return Err(error).context(format!("cannot store the code, {fate}"));
        }
        Ok(job)
    }

    pub(crate) async fn start(mut self, cluster: &Cluster, detach: bool) -> anyhow::Result<ExitCode> {
        if let Some(place) = checkpoints::place(self.kind, &self.job["spec"]) {
            checkpoints::refuse_if_in_use(cluster, &place).await?;
            terminal::remark(&format!("Its checkpoints are in {}.\n", terminal::clean(&place)));
        }
        // From here on Ctrl-C waits for the upload, without which the job could never start.
        let mut interrupts = signal(SignalKind::interrupt())?;
        site::record_user(cluster, &mut self.job).await;
        let new_claim = self.provide_for_results(cluster).await;
        let created = self.create(cluster).await;
        if let Some(claim) = new_claim.filter(|_| created.is_err()) {
            _ = cluster.claims().delete(&claim, &DeleteParams::default()).await;
        }
        let job = created?;
        let name = job.object.name_any();
        if detach {
            terminal::print(&format!("{job}\n"))?;
            return Ok(ExitCode::SUCCESS);
        }
        terminal::remark(&format!("{job} is created in namespace {}.\n", cluster.namespace));
        let follow = async {
            let mut follower = Follower::with_pods(cluster, job).await?;
            logs::stream_new_job(cluster, &mut follower).await?;
            if Results::of(&follower.job).is_some() && !follower.is_deleted {
                let (program, place) = (crate::usage_name(), &cluster.namespace);
                terminal::remark(&format!("To fetch what it wrote: {program} cp {name}: . -n {place}\n"));
            }
            wait::conclude(&follower)
        };
        tokio::select! {
            outcome = follow => outcome,
            _ = interrupts.recv() => {
                let (program, place) = (crate::usage_name(), &cluster.namespace);
                terminal::remark(&format!(
                    "\nThe job runs on.\n  To return:     {program} logs {name} -n {place} --follow\n  To delete it:  {program} delete {name} -n {place}\n"
                ));
                Ok(ExitCode::from(INTERRUPTED))
            }
        }
    }
}
