//! A connection that a tokio task drives.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::ClientConnection;
use shardis_commands::Frame;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::connection::node::{Node, Stream};
use crate::connection::replies::Replies;

const KEPT_BYTES: usize = 1 << 20;

pub(crate) struct Wire {
    socket: TcpStream,
    tls: Option<ClientConnection>,
    /// The output buffer. The bytes from index `sent` on have yet to be sent.
    unsent: Vec<u8>,
    sent: usize,
    replies: Replies,
}

impl Wire {
    /// Connects and logs in with the blocking code on a pool thread, then hands the socket to
    /// tokio.
    pub async fn connect(node: Arc<Node>) -> io::Result<Self> {
        let line = shardis_host::offload(move || node.connect()).await.map_err(io::Error::other)?;
        let (socket, mut tls) = match line.into_stream() {
            Stream::Plain(socket) => (socket, None),
            Stream::Tls(stream) => (stream.sock, Some(stream.conn)),
        };
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(None);
        }
        socket.set_nonblocking(true)?;
        let socket = TcpStream::from_std(socket)?;
        Ok(Self { socket, tls, unsent: Vec::new(), sent: 0, replies: Replies::default() })
    }

    /// Queues bytes for [`Self::poll_send`].
    pub fn push(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes).expect("its buffer has no limit"),
            None => self.unsent.extend_from_slice(bytes),
        }
    }

    /// Sends as many queued bytes as the socket accepts, and returns whether it accepted any. If
    /// bytes remain, the task is woken when the socket can accept more.
    pub fn poll_send(&mut self, context: &mut Context<'_>) -> io::Result<bool> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.unsent)?;
        }
        let before = self.sent;
        while self.sent < self.unsent.len()
            && let Poll::Ready(bytes) =
                Pin::new(&mut self.socket).poll_write(context, &self.unsent[self.sent..])?
        {
            self.sent += bytes;
        }
        let has_sent = self.sent > before;
        if self.sent == self.unsent.len() {
            self.sent = 0;
            self.unsent.clear();
            self.unsent.shrink_to(KEPT_BYTES);
        }
        Ok(has_sent)
    }

    /// The next reply that has arrived whole.
    pub fn next_reply(&mut self) -> io::Result<Option<Frame>> {
        self.replies.next()
    }

    /// Reads more bytes from the socket, for [`Self::next_reply`] to parse.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(tls) = &mut self.tls else {
            let mut room = ReadBuf::new(self.replies.room());
            ready!(Pin::new(&mut self.socket).poll_read(context, &mut room))?;
            let bytes = room.filled().len();
            return Poll::Ready(self.replies.filled(bytes));
        };
        loop {
            match tls.reader().read(self.replies.room()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(self.replies.filled(read?)),
            }
            ready!(self.socket.poll_read_ready(context))?;
            match tls.read_tls(&mut Ready(&self.socket)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => {
                    read?;
                    tls.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
    }
}

/// Reads what a socket has, without waiting.
struct Ready<'a>(&'a TcpStream);

impl Read for Ready<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(room)
    }
}
