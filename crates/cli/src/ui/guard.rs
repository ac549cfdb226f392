//! Who may ask the server. Other users of the machine can reach its port, and so can any site in the user's browser.

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

pub(super) struct Guard {
    token: String,
    /// It buys the token once. The browser is started with it, since all users can read a program's arguments.
    ticket: Mutex<Option<String>>,
}

fn secret() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Digests are compared, so that the time which that takes says nothing of the secret.
fn bears(headers: &HeaderMap, secret: &str) -> bool {
    let offered = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    offered.is_some_and(|offered| {
        digest(&SHA256, offered).as_ref() == digest(&SHA256, secret.as_bytes()).as_ref()
    })
}

impl Guard {
    pub(super) fn new() -> anyhow::Result<Guard> {
        Ok(Guard { token: secret()?, ticket: Mutex::default() })
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    pub(super) fn issue_ticket(&self) -> anyhow::Result<String> {
        Ok(self.ticket.lock().insert(secret()?).clone())
    }

    pub(super) fn redeem_ticket(&self, headers: &HeaderMap) -> Option<&str> {
        self.ticket.lock().take_if(|ticket| bears(headers, ticket)).map(|_| self.token())
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        bears(headers, &self.token)
    }
}

/// A site can point its own name at loopback, so the host is checked too. Any port will do, for SSH's forwarding.
pub(super) fn is_from_own_page(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) else {
        return false;
    };
    ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())
        && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers<const N: usize>(pairs: [(axum::http::HeaderName, &str); N]) -> HeaderMap {
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name, value.parse().unwrap())).collect()
    }

    #[test]
    fn other_hosts_and_origins_are_refused() {
        for (host, origin, expected) in [
            ("127.0.0.1:8000", "", true),
            ("localhost:9", "http://localhost:9", true),
            ("[::1]:9", "", true),
            ("", "", false),
            ("example.com:8000", "", false),
            ("localhost.example.com", "http://localhost.example.com", false),
            ("127.0.0.1:8000", "http://127.0.0.1:8001", false),
            ("127.0.0.1:8000", "null", false),
        ] {
            assert_eq!(
                is_from_own_page(&headers([(HOST, host), (ORIGIN, origin)])),
                expected,
                "{host} {origin}"
            );
        }
    }

    #[test]
    fn a_ticket_buys_the_token_once_and_is_none_itself() {
        let (guard, bearing) =
            (Guard::new().unwrap(), |secret: &str| headers([(AUTHORIZATION, &format!("Bearer {secret}"))]));
        let ticket = bearing(&guard.issue_ticket().unwrap());
        assert_eq!((guard.admits(&ticket), guard.redeem_ticket(&bearing("guess"))), (false, None));
        assert!(guard.admits(&bearing(guard.redeem_ticket(&ticket).unwrap())));
        assert_eq!((guard.admits(&HeaderMap::new()), guard.redeem_ticket(&ticket)), (false, None));
    }
}
