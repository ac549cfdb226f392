//! The proxy that kubectl would use.

use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;

/// `own` is the kubeconfig's `proxy-url`, which overrules the environment.
pub(crate) fn with_proxy(mut config: Config, own: Option<String>) -> anyhow::Result<Config> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    };
    let exempt = variable("NO_PROXY").unwrap_or_default();
    let proxy = own.or_else(|| applicable(variable("HTTPS_PROXY")?, &exempt, &config.cluster_url));
    config.proxy_url = proxy.map(|url| url.parse()).transpose().context("the proxy's address is no URL")?;
    Ok(config)
}

/// Go's rules for the environment, which kube has only in part: loopback is exempt, and the scheme is optional.
fn applicable(proxy: String, exempt: &str, server: &Uri) -> Option<String> {
    let host = server.host()?.trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let exempt: Vec<&str> =
        exempt.split(',').map(str::trim).map(|entry| entry.strip_suffix(&port).unwrap_or(entry)).collect();
    let names: Vec<&str> = exempt.iter().map(|entry| entry.trim_start_matches('*')).collect();
    let matcher = Matcher::builder().https("http://proxy").no(names.join(",")).build();
    let is_exempt = is_loopback || exempt.contains(&"*") || matcher.intercept(server).is_none();
    (!is_exempt).then(|| if proxy.contains("://") { proxy } else { format!("http://{proxy}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_applies_as_in_go() {
        for (server, exempt, is_proxied) in [
            ("https://api.corp.example:6443", "", true),
            ("https://api.corp.example:6443", "other.example, .corp.example,", false),
            ("https://api.corp.example:6443", "*.corp.example", false),
            ("https://api.corp.example:6443", "api.corp.example:6443", false),
            ("https://api.corp.example:6443", "api.corp.example:80", true),
            ("https://10.96.0.1", "10.96.0.0/16", false),
            ("https://10.96.0.1", "10.97.0.0/16", true),
            ("https://10.96.0.1", "*", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
        ] {
            let proxy = applicable("gate:3128".into(), exempt, &Uri::from_static(server));
            assert_eq!(proxy.as_deref(), is_proxied.then_some("http://gate:3128"), "{server} {exempt}");
        }
    }
}
