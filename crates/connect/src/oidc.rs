//! A kubeconfig user with `auth-provider: oidc`.
//!
//! kube can refresh such a token, but stores nothing. Many issuers honour a refresh token only once, so that
//! would log the user out of kubectl. It also ignores the issuer's own CA, and any proxy.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Uri};
use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::proxy::with_proxy;

/// A token must last for the request that it is sent with.
const MARGIN_SECONDS: f64 = 10.0;
const ISSUER_TIMEOUT: Duration = Duration::from_secs(30);
/// A shorter word could stand elsewhere in the file too, and is no real token.
const SHORTEST_TOKEN: usize = 16;

type OidcSettings = HashMap<String, String>;

pub(crate) struct Login {
    files: Vec<PathBuf>,
    user: String,
    token: Mutex<String>,
}

impl Login {
    pub(crate) async fn begin(path: Option<&Path>, user: String) -> anyhow::Result<Login> {
        let files = match (path, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.into()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
        };
        let login = Login { files, user, token: Mutex::default() };
        login.token().await?;
        Ok(login)
    }

    pub(crate) async fn token(&self) -> anyhow::Result<String> {
        let mut token = self.token.lock().await;
        if !is_valid(&token, Timestamp::now()) {
            let user = &self.user;
            let renewed = self.renew().await;
            *token = renewed.map_err(|error| {
                anyhow!("cannot refresh the OIDC token of {user}; log in again: {error:#}")
            })?;
        }
        Ok(token.clone())
    }

    /// The file is read afresh, since kubectl may have renewed the token meanwhile.
    async fn renew(&self) -> anyhow::Result<String> {
        let stored = self.files.iter().find_map(|file| {
            let user =
                Kubeconfig::read_from(file).ok()?.auth_infos.into_iter().find(|it| it.name == self.user)?;
            Some((file, user.auth_info?.auth_provider?.config))
        });
        let (file, settings) = stored.context("the kubeconfig no longer has that user")?;
        if let Some(token) = settings.get("id-token").filter(|token| is_valid(token, Timestamp::now())) {
            return Ok(token.clone());
        }
        let granted = refresh(&settings).await?;
        // Replacing the words leaves the rest of the file as its owner wrote it.
        let mut text = std::fs::read_to_string(file)?;
        for (setting, field) in [("id-token", "id_token"), ("refresh-token", "refresh_token")] {
            let old = settings.get(setting).filter(|old| old.len() >= SHORTEST_TOKEN);
            if let Some((old, new)) = old.zip(granted[field].as_str()) {
                text = text.replace(old, new);
            }
        }
        std::fs::write(file, text).with_context(|| format!("cannot store it in {}", file.display()))?;
        Ok(granted["id_token"].as_str().context("the issuer sent no id_token")?.into())
    }
}

fn is_valid(token: &str, now: Timestamp) -> bool {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
    };
    expiry().is_some_and(|expiry| expiry > now.as_second() as f64 + MARGIN_SECONDS)
}

/// Like kubectl, it tries both places in which an issuer may expect the client's credentials.
async fn refresh(settings: &OidcSettings) -> anyhow::Result<Value> {
    let setting = |name: &str| settings.get(name).with_context(|| format!("the kubeconfig has no {name}"));
    let (issuer, client) = (setting("idp-issuer-url")?.trim_end_matches('/'), setting("client-id")?);
    let secret = settings.get("client-secret").map_or("", String::as_str);
    let grant = [("grant_type", "refresh_token"), ("refresh_token", setting("refresh-token")?)];

    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
    let discovered = ask(settings, discovery.body(Vec::new())?).await?;
    let endpoint = discovered["token_endpoint"].as_str().context("the issuer names no token_endpoint")?;
    let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let form = |more: &[(&str, &str)]| {
        let pairs = grant.iter().chain(more).filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into_bytes()
    };
    let escape = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", escape(client), escape(secret))));
    let in_header = post().header(AUTHORIZATION, basic).body(form(&[]))?;
    let in_body = post().body(form(&[("client_id", client), ("client_secret", secret)]))?;
    match ask(settings, in_header).await {
        Err(_) => ask(settings, in_body).await,
        granted => granted,
    }
}

/// A kubeconfig with the issuer as its server makes kube do the TLS and the proxy.
async fn ask(settings: &OidcSettings, mut request: Request<Vec<u8>>) -> anyhow::Result<Value> {
    let url = std::mem::take(request.uri_mut());
    anyhow::ensure!(url.scheme_str() == Some("https"), "{url} is no https URL");
    *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let issuer = json!({
        "server": format!("https://{}", url.authority().map_or("", |it| it.as_str())),
        "certificate-authority": settings.get("idp-certificate-authority"),
        "certificate-authority-data": settings.get("idp-certificate-authority-data"),
    });
    let file = serde_json::from_value(json!({
        "clusters": [{"name": "issuer", "cluster": issuer}],
        "contexts": [{"name": "issuer", "context": {"cluster": "issuer"}}],
        "current-context": "issuer",
    }))?;
    let mut config =
        with_proxy(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?, None)?;
    (config.default_retry, config.read_timeout) = (false, Some(ISSUER_TIMEOUT));
    Client::try_from(config)?.request(request).await.map_err(|error| match error {
        kube::Error::Api(status) => anyhow!("{url} answered {}", status.code),
        other => anyhow::Error::from(other).context(url),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_token_that_will_outlast_its_request_is_valid() {
        let cases = [
            ("{\"exp\":111}", true),
            ("{\"exp\":1.5e3}", true),
            ("{\"exp\":110}", false),
            ("{}", false),
            ("", false),
        ];
        for (claims, expected) in cases {
            let token = format!("head.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims));
            assert_eq!(is_valid(&token, Timestamp::constant(100, 0)), expected, "{claims}");
        }
    }
}
