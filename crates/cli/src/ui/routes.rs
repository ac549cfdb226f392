//! The server's addresses. It answers only GET, and everything about the cluster only for the token.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::assets;
use super::feeds::{Feeds, Subject};
use super::guard::{self, Guard};
use super::job::JobAddress;
use super::publisher::Snapshot;
use crate::cluster::object_name;
use crate::job::replicas::{Replica, chosen};
use crate::job::{stacks, supervisors};
use crate::logs::excerpt::{self, Choice};

/// The kubelet of a lost node never answers.
const TIME_FOR_LOGS: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub(super) struct Session {
    pub context: Option<String>,
    /// The one to show first, or none for all.
    pub namespace: Option<String>,
}

pub(super) struct Server {
    pub session: Session,
    pub guard: Guard,
    pub feeds: Feeds,
}

type Shared = State<Arc<Server>>;

pub(super) fn all(server: Arc<Server>) -> Router {
    let of_job = Router::new()
        .route("/", get(job))
        .route("/ranks", get(ranks))
        .route("/stacks", get(stacks))
        .route("/logs", get(logs));
    Router::new()
        .route("/api/session", get(session))
        .route("/api/jobs", get(jobs))
        .route("/api/nodes", get(nodes))
        .nest("/api/jobs/{namespace}/{kind}/{name}", of_job)
        .route_layer(middleware::from_fn_with_state(server.clone(), require_token))
        .route("/api/token", get(token))
        .merge(assets::routes())
        .layer(middleware::from_fn(require_own_page))
        .with_state(server)
}

async fn require_own_page(request: Request, next: Next) -> Response {
    let response = match guard::is_from_own_page(request.headers()) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "Open the address that kubectl train ui printed.\n").into_response(),
    };
    (assets::security_headers(), response).into_response()
}

async fn require_token(State(server): Shared, request: Request, next: Next) -> Response {
    match server.guard.admits(request.headers()) {
        true => next.run(request).await,
        false => StatusCode::UNAUTHORIZED.into_response(),
    }
}

async fn token(State(server): Shared, headers: HeaderMap) -> Result<String, StatusCode> {
    server.guard.redeem_ticket(&headers).map(String::from).ok_or(StatusCode::UNAUTHORIZED)
}

async fn session(State(server): Shared) -> Json<Snapshot> {
    Json(Snapshot::of(Ok(&server.session)))
}

#[derive(Deserialize)]
struct Place {
    namespace: Option<String>,
}

async fn in_place(server: &Server, place: Place, subject: fn(Option<String>) -> Subject) -> Json<Snapshot> {
    Json(match place.namespace.as_deref().map(object_name).transpose() {
        Ok(namespace) => server.feeds.latest(subject(namespace)).await,
        Err(why) => Snapshot::of(Err::<(), _>(anyhow::anyhow!("that is no namespace: {why}"))),
    })
}

async fn jobs(State(server): Shared, Query(place): Query<Place>) -> Json<Snapshot> {
    in_place(&server, place, Subject::Jobs).await
}

async fn nodes(State(server): Shared, Query(place): Query<Place>) -> Json<Snapshot> {
    in_place(&server, place, Subject::Nodes).await
}

async fn job(State(server): Shared, Path(address): Path<JobAddress>) -> Json<Snapshot> {
    Json(server.feeds.latest(Subject::Job(address)).await)
}

async fn ranks(State(server): Shared, Path(address): Path<JobAddress>) -> Json<Snapshot> {
    Json(server.feeds.latest(Subject::Ranks(address)).await)
}

#[derive(Deserialize)]
struct Whose {
    /// Absent for all.
    replica: Option<String>,
}

async fn stacks(
    State(server): Shared,
    Path(address): Path<JobAddress>,
    Query(whose): Query<Whose>,
) -> Json<Snapshot> {
    let read = async {
        let (cluster, job) = address.find(&server.feeds.cluster()).await?;
        let pods = match &whose.replica {
            Some(replica) => job.pods_near(&cluster, replica).await?,
            None => job.listed_pods(&cluster).await?,
        };
        let replicas = chosen(&job, &pods, whose.replica.as_slice())?;
        anyhow::ensure!(replicas.iter().any(Replica::is_running), "no such pod runs, so there are no stacks");
        let answers = supervisors::ask_all(&cluster, &job, replicas, "stacks").await?;
        Ok(json!({"groups": stacks::grouped(&answers.given), "troubles": answers.troubles}))
    };
    Json(Snapshot::of(read.await))
}

async fn logs(
    State(server): Shared,
    Path(address): Path<JobAddress>,
    Query(choice): Query<Choice>,
) -> Json<Snapshot> {
    let read = async {
        let (cluster, job) = address.find(&server.feeds.cluster()).await?;
        let excerpt = tokio::time::timeout(TIME_FOR_LOGS, excerpt::read(&cluster, &job, &choice)).await;
        excerpt.ok().with_context(|| format!("the node of {} gives no log", choice.replica))?
    };
    Json(Snapshot::of(read.await))
}
