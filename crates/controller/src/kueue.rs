//! Finds out whether the cluster has Kueue, for an operator that makes no Workloads and so watches none of its objects.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use crate::context::Context;

const PAUSE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn look(context: &Context) {
    let is_installed = match timeout(PATIENCE, context.api.get::<IgnoredAny>("/apis/kueue.x-k8s.io")).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) if error.code == 404 => false,
        _ => return,
    };
    let was_installed = std::mem::replace(&mut context.cluster.lock().queues.is_installed, is_installed);
    if was_installed != is_installed {
        context.index.lock().wake_queued();
    }
}

pub(crate) async fn keep_looking(context: Arc<Context>) {
    loop {
        sleep(PAUSE).await;
        look(&context).await;
    }
}
