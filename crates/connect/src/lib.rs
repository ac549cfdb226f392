//! How to reach the API server: by the same proxy, and as the same user, that kubectl would.

mod oidc;
mod proxy;

use std::path::Path;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use oidc::Login;
use proxy::with_proxy;
use tower::BoxError;

#[derive(Clone)]
pub struct Connection {
    pub config: Config,
    login: Option<Arc<Login>>,
}

impl Connection {
    /// `path` is where `file` was read from, unless that was the usual place.
    pub async fn from_kubeconfig(
        file: Kubeconfig,
        path: Option<&Path>,
        context: Option<String>,
    ) -> anyhow::Result<Self> {
        let name = context.as_ref().or(file.current_context.as_ref());
        let chosen = file.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.clone());
        let chosen = chosen.unwrap_or_default();
        let cluster = file.clusters.iter().find(|it| it.name == chosen.cluster);
        let own_proxy =
            cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone()).filter(|url| !url.is_empty());
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let mut config = with_proxy(Config::from_custom_kubeconfig(file, &options).await?, own_proxy)?;
        let login = match config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc") {
            Some(_) => Some(Arc::new(Login::begin(path, chosen.user.unwrap_or_default()).await?)),
            None => None,
        };
        Ok(Connection { config, login })
    }

    pub fn in_cluster() -> anyhow::Result<Self> {
        Ok(Connection { config: with_proxy(Config::incluster()?, None)?, login: None })
    }

    /// Whether `config` is all that it takes, and names no proxy.
    pub fn is_plain(&self) -> bool {
        self.login.is_none() && self.config.proxy_url.is_none()
    }

    pub fn client(&self) -> kube::Result<Client> {
        let client = Client::try_from(self.config.clone())?;
        let Some(login) = self.login.clone() else { return Ok(client) };
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let (client, login) = (client.clone(), login.clone());
            async move {
                let mut bearer = HeaderValue::try_from(format!("Bearer {}", login.token().await?))?;
                bearer.set_sensitive(true);
                request.headers_mut().insert(AUTHORIZATION, bearer);
                Ok::<_, BoxError>(client.send(request).await?)
            }
        });
        Ok(Client::new(service, &self.config.default_namespace))
    }
}
