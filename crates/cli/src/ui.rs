//! `ui`: a web page on the user's own machine, which shows what their credentials may see.
//!
//! ```text
//! the page ──▶ guard ──▶ routes ──▶ feeds ──▶ jobs, job, ranks: watches that run while somebody looks
//! ```

mod assets;
mod feeds;
mod guard;
mod job;
mod jobs;
mod link;
mod publisher;
mod ranks;
mod routes;

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;

use self::feeds::{Feeds, Subject};
use self::guard::Guard;
use self::link::Link;
use self::routes::{Server, Session};
use crate::cluster::Target;
use crate::terminal::{self, FAINT, paint};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Start with the jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let target = target.pinned();
    let cluster = target.connect().await?;
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {port}; name another with --port"))?;
    let address = format!("http://{}/", listener.local_addr()?);

    let namespace = (!args.all_namespaces).then(|| cluster.namespace.clone());
    let session = Session { context: target.context.clone(), namespace: namespace.clone() };
    let feeds = Feeds::new(Link::new(target, cluster));
    // The jobs are read while the browser starts.
    feeds.subscribe(Subject::Jobs(namespace));
    let guard = Guard::new()?;
    terminal::print(&format!("{address}#token={}\n", guard.token()))?;
    let note = "Whoever has this address sees what you may see, until you end this with Ctrl-C.";
    terminal::remark(&(paint(FAINT, note) + "\n"));
    if !args.no_browser {
        let address = format!("{address}#ticket={}", guard.issue_ticket()?);
        // Some browsers return only when they are closed.
        std::thread::spawn(move || {
            if open::that(address).is_err() {
                terminal::remark("No browser could be opened, so open the address yourself.\n");
            }
        });
    }
    axum::serve(listener, routes::all(Arc::new(Server { session, guard, feeds }))).await?;
    Ok(ExitCode::SUCCESS)
}
