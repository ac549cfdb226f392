//! The files of the page, which are in the binary, and the policy under which a browser runs them.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Html;
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

const PAGE: &str = include_str!("../../page/index.html");
/// The page finds its view from the address.
const VIEWS: [&str; 5] = ["/", "/jobs", "/jobs/{namespace}/{kind}/{name}", "/usage", "/nodes"];

macro_rules! files {
    ($($media_type:literal: $($name:literal)*;)*) => {
        &[$($((concat!("/page/", $name), $media_type, include_str!(concat!("../../page/", $name))),)*)*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/javascript; charset=utf-8":
        "app.js" "api.js" "router.js" "format.js" "parts.js" "jobs.js" "job.js"
        "timeline.js" "charts.js" "ranks.js" "stacks.js" "logs.js" "usage.js" "nodes.js"
        "vendor/preact.js" "vendor/preact-hooks.js" "vendor/htm.js" "vendor/uplot.js";
    "text/css; charset=utf-8": "theme.css" "page.css" "job.css" "vendor/uplot.css";
    "image/svg+xml": "icon.svg";
    "text/plain; charset=utf-8": "vendor/licences.txt";
};

/// Only the page's own files run, nothing can be loaded from or sent to another place, and no text can become markup.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let import_map =
        PAGE.split(r#"<script type="importmap">"#).nth(1).and_then(|rest| rest.split("</script>").next());
    let hash = BASE64_STANDARD.encode(digest(&SHA256, import_map.unwrap_or_default().as_bytes()));
    format!(
        "default-src 'none'; script-src 'self' 'sha256-{hash}'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'"
    )
});

pub(super) fn security_headers() -> [(HeaderName, &'static str); 5] {
    [
        (CONTENT_SECURITY_POLICY, &POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ]
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let views = VIEWS.into_iter().fold(Router::new(), |router, view| router.route(view, get(Html(PAGE))));
    FILES.iter().fold(views, |router, (path, media_type, text)| {
        router.route(path, get(([(CONTENT_TYPE, *media_type)], *text)))
    })
}
