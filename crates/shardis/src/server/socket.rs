//! TCP and Unix sockets behind one type.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use mio::event::Source;
use mio::net::{TcpListener, TcpStream};
use socket2::{SockRef, TcpKeepalive};

/// Enough for thousands of clients that connect at once.
const BACKLOG: i32 = 4096;
const KEEPALIVE: Duration = Duration::from_secs(300);

pub(super) enum Listener {
    Tcp(TcpListener),
    /// The socket's file is removed when the listener is dropped.
    #[cfg(unix)]
    Unix(mio::net::UnixListener, std::path::PathBuf),
}

pub(super) enum Socket {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(mio::net::UnixStream),
}

/// Evaluates `$body` with `$inner` as the socket of either kind.
macro_rules! either {
    ($socket:expr, $inner:pat => $body:expr) => {
        match $socket {
            Socket::Tcp($inner) => $body,
            #[cfg(unix)]
            Socket::Unix($inner) => $body,
        }
    };
}

impl Listener {
    /// Listens on the first address that can be bound, and on the other addresses with the same
    /// port, since a client may resolve a host name to any of them. Also returns that first
    /// address.
    pub fn tcp(addresses: &[SocketAddr]) -> io::Result<(Vec<Self>, SocketAddr)> {
        let first = std::net::TcpListener::bind(addresses)?;
        let bound = first.local_addr()?;
        let mut listeners = vec![first];
        let others = addresses
            .iter()
            .filter(|it| it.ip() != bound.ip() && [0, bound.port()].contains(&it.port()));
        listeners.extend(
            others.filter_map(|it| std::net::TcpListener::bind((it.ip(), bound.port())).ok()),
        );
        let prepare = |listener: std::net::TcpListener| {
            SockRef::from(&listener).listen(BACKLOG)?;
            listener.set_nonblocking(true)?;
            Ok(Self::Tcp(TcpListener::from_std(listener)))
        };
        Ok((listeners.into_iter().map(prepare).collect::<io::Result<_>>()?, bound))
    }

    /// Listens on a Unix socket. A stale socket file at `path`, such as a crash leaves, is
    /// replaced. No other file is.
    #[cfg(unix)]
    pub fn unix(path: &std::path::Path, mode: u32) -> io::Result<Self> {
        use std::fs;
        use std::os::fd::OwnedFd;
        use std::os::unix::fs::{FileTypeExt, PermissionsExt};
        use std::os::unix::net::UnixStream;

        let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path)
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
        socket.bind(&socket2::SockAddr::unix(path)?)?;
        // The permissions are set before `listen`, so nobody can connect under the default ones.
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        Ok(Self::Unix(OwnedFd::from(socket).into(), path.into()))
    }

    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(listener) => listener,
            #[cfg(unix)]
            Self::Unix(listener, _) => listener,
        }
    }

    pub fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => listener.accept().map(|(stream, _)| Socket::Tcp(stream)),
            #[cfg(unix)]
            Self::Unix(listener, _) => listener.accept().map(|(stream, _)| Socket::Unix(stream)),
        }
    }
}

#[cfg(unix)]
impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Socket {
    /// Sets the options of an accepted socket. Returns the client's address and the local address.
    pub fn prepare(&self) -> io::Result<[String; 2]> {
        match self {
            Self::Tcp(stream) => {
                stream.set_nodelay(true)?;
                SockRef::from(stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok([stream.peer_addr()?, stream.local_addr()?].map(|address| address.to_string()))
            }
            #[cfg(unix)]
            Self::Unix(stream) => {
                let address = stream.local_addr()?;
                let address =
                    format!("{}:0", address.as_pathname().unwrap_or("".as_ref()).display());
                Ok([address.clone(), address])
            }
        }
    }

    pub fn source(&mut self) -> &mut dyn Source {
        either!(self, stream => stream)
    }

    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        either!(self, stream => (&mut &*stream).read(buffer))
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        either!(self, stream => (&mut &*stream).write(bytes))
    }

    pub fn is_connected(&self) -> bool {
        let peeked =
            either!(self, stream => SockRef::from(stream).peek(&mut [MaybeUninit::uninit()]));
        peeked.map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |len| len > 0)
    }
}
