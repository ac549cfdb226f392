//! Whether the next attempt could listen where the last one did.

use std::io::ErrorKind;
use std::net::Ipv4Addr;

use tokio::net::TcpSocket;

/// The closed connections of a listener without `SO_REUSEADDR`, such as XGBoost's tracker, hold its port for a
/// minute. Those of any other listener let this bind pass.
pub(crate) fn lingers(port: u16) -> bool {
    let bind = || {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, port).into())
    };
    bind().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_listener_that_shares_no_port_leaves_it_taken() {
        for shares in [false, true] {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(shares).unwrap();
            socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            let listener = socket.listen(1).unwrap();
            let address = listener.local_addr().unwrap();
            let peer = tokio::net::TcpStream::connect(address).await.unwrap();
            drop((listener.accept().await.unwrap(), listener, peer));
            assert_eq!(lingers(address.port()), !shares);
        }
    }
}
