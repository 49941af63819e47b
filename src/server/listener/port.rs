//! A listening socket, for TCP or in a file, and the connections that it accepts.

use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket, UnixStream};
use tokio_util::either::Either;

use crate::address::Address;
use crate::server::error::ServerError;

const BACKLOG: u32 = 4096;
/// When TCP keep-alive probes begin. They find the dead peers of tunnels and event streams, which
/// no timeout covers.
const KEEPALIVE: Duration = Duration::from_mins(2);
/// How a client opens if it knows beforehand that we speak HTTP/2.
const HTTP2_OPENING: &[u8; 3] = b"PRI";

pub(crate) struct Port {
    socket: Either<TcpListener, UnixListener>,
    /// With the port that the system picked, if it was asked for port 0.
    pub(super) address: Address,
}

/// Tokio cannot peek at a Unix socket, so its opening bytes are buffered. Longer reads skip the buffer.
pub(super) type Accepted = Either<TcpStream, BufReader<UnixStream>>;

/// Opens a listening socket. If that fails, the error names `setting` as the way to move it.
pub(crate) fn bind(address: &Address, setting: &'static str) -> Result<Port, ServerError> {
    match address {
        Address::Tcp(address) => bind_tcp(*address),
        Address::Unix(path) => {
            bind_unix(path).map(|socket| Port { socket: Either::Right(socket), address: address.clone() })
        }
    }
    .map_err(|cause| ServerError::Listen { address: address.clone(), cause, setting })
}

fn bind_tcp(address: SocketAddr) -> io::Result<Port> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these, which saves system calls for each.
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    socket.bind(address)?;
    Ok(Port { address: socket.local_addr()?.into(), socket: Either::Left(socket.listen(BACKLOG)?) })
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    // A socket's file outlasts its process. It is replaced only if nothing listens there any more.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    // As on a loopback port, any local user may connect. The folder's permissions can narrow that.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    socket.listen(BACKLOG)
}

impl Port {
    /// A connection, and its peer's address. The peer of a Unix socket counts as 127.0.0.1.
    pub(super) async fn accept(&self) -> io::Result<(Accepted, IpAddr)> {
        match &self.socket {
            Either::Left(socket) => {
                socket.accept().await.map(|(stream, peer)| (Either::Left(stream), peer.ip()))
            }
            Either::Right(socket) => {
                let stream = BufReader::with_capacity(HTTP2_OPENING.len(), socket.accept().await?.0);
                Ok((Either::Right(stream), Ipv4Addr::LOCALHOST.into()))
            }
        }
    }
}

/// Waits for a connection's first bytes, and leaves them to be read.
pub(super) async fn opens_as_http2(stream: &mut Accepted) -> io::Result<bool> {
    match stream {
        Either::Left(stream) => {
            let mut opening = [0; HTTP2_OPENING.len()];
            stream.peek(&mut opening).await?;
            Ok(opening == *HTTP2_OPENING)
        }
        Either::Right(stream) => Ok(stream.fill_buf().await? == HTTP2_OPENING),
    }
}
