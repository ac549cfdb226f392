//! What the binary's servers and its TLS client share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// The next connection. An error, such as running out of file descriptors, is logged and waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::warn!(%error, address = ?listener.local_addr().ok(), "cannot accept a connection")
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Serves connections that each carry one short request. When `most` are open, a new one closes the oldest, so
/// clients that never finish cannot shut others out.
pub async fn serve_briefly<F>(
    listener: TcpListener,
    most: usize,
    time_allowed: Duration,
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = Vec::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = accept(&listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= most {
            connections.remove(0).abort();
        }
        connections.push(tokio::spawn(timeout(time_allowed, serve(stream))));
    }
}

/// Without the key exchange P-384, which takes ring milliseconds. After a failover thousands of supervisors connect at
/// once, and every client has one of the other groups.
pub fn quick_crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the binary's one provider")]
    let mut crypto = rustls::crypto::ring::default_provider();
    crypto.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    crypto.into()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn idle_clients_make_way_for_a_new_one() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve_briefly(listener, 1, Duration::from_secs(600), async |mut stream: TcpStream| {
            let byte = stream.read_u8().await?;
            stream.write_u8(byte).await
        }));
        let mut idle = TcpStream::connect(address).await.unwrap();
        let mut new = TcpStream::connect(address).await.unwrap();
        new.write_u8(7).await.unwrap();
        assert_eq!(new.read_u8().await.unwrap(), 7);
        assert!(idle.read_u8().await.is_err());
    }
}
