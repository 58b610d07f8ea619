//! One connection: moves bytes between its socket and its session.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use shardis_session::Session;

use super::socket::Socket;

/// The most memory that an idle connection's reply buffer keeps.
const KEPT_BYTES: usize = 8 << 10;

pub(super) struct Client {
    stream: Arc<Socket>,
    session: Session,
    /// Bytes that have been received. Those from `taken` on have not been run yet.
    input: Vec<u8>,
    taken: usize,
    /// How many bytes of the session's output have been sent.
    sent: usize,
    /// Whether the socket may have more to read. The poll is edge-triggered, so it does not say so
    /// again.
    may_read: bool,
    is_hung_up: bool,
    is_at_end: bool,
}

/// The events that the poll has reported for a socket.
#[derive(Clone, Copy, Default)]
pub(super) struct Readiness {
    is_readable: bool,
    is_hung_up: bool,
}

impl Readiness {
    pub fn add(&mut self, event: &mio::event::Event) {
        self.is_readable |= event.is_readable();
        self.is_hung_up |= event.is_read_closed() || event.is_error();
    }
}

/// What the event loop should do with a client after its turn.
#[derive(PartialEq, Eq)]
pub(super) enum Next {
    Wait,
    /// The client has more to do, once the other clients have had their turn.
    Again,
    /// The client's replies wait for the log. Its turn is finished after the other clients have
    /// run, so that all their writes share one sync.
    Commit,
    Close,
}

impl Client {
    pub fn new(stream: Arc<Socket>, session: Session) -> Self {
        Self {
            stream,
            session,
            input: Vec::new(),
            taken: 0,
            sent: 0,
            may_read: false,
            is_hung_up: false,
            is_at_end: false,
        }
    }

    pub fn note(&mut self, readiness: Readiness) {
        self.is_hung_up |= readiness.is_hung_up;
        self.may_read |= readiness.is_readable || self.is_hung_up;
    }

    pub fn held_bytes(&self) -> usize {
        self.input.capacity() + self.session.held_bytes()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.session.deadline()
    }

    /// Reads from the socket once, and runs the requests that are complete. `buffer` is shared by
    /// all clients, and `pause` is as for [`Session::feed_with`].
    ///
    /// The socket is read even while the client is blocked or is not reading its replies, since
    /// many clients write a whole pipeline first. The event loop drops a client that takes too much
    /// memory.
    pub fn take_turn(&mut self, buffer: &mut [u8], pause: &mut dyn FnMut()) -> io::Result<Next> {
        self.session.poll();
        let received = if self.may_read { self.receive(buffer)? } else { 0 };
        self.run(&buffer[..received], pause);
        if self.session.has_uncommitted() { Ok(Next::Commit) } else { self.finish_turn() }
    }

    /// Sends as much output as the socket takes, and decides what comes next.
    pub fn finish_turn(&mut self) -> io::Result<Next> {
        let was_ready = self.session.is_ready();
        let is_flushed = self.flush()?;
        let is_resumed = !was_ready && self.session.is_ready();
        let is_stuck = self.session.is_blocked() && self.is_hung_up;
        let is_finished = self.session.is_closing() || self.is_at_end && !is_resumed;
        if is_stuck || is_flushed && is_finished {
            Ok(Next::Close)
        } else if is_resumed || self.may_read {
            Ok(Next::Again)
        } else {
            Ok(Next::Wait)
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match self.stream.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.may_read = false;
                return Ok(0);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(0),
            outcome => outcome?,
        };
        self.is_at_end = len == 0;
        // On Linux a short read means that the socket is drained. That saves a further read, which
        // would only return `WouldBlock`.
        let is_drained = cfg!(target_os = "linux") && len < buffer.len() && !self.is_hung_up;
        self.may_read = !self.is_at_end && !is_drained;
        Ok(len)
    }

    fn run(&mut self, mut received: &[u8], pause: &mut dyn FnMut()) {
        let is_continued = !self.input.is_empty();
        if !is_continued && !received.is_empty() {
            received = &received[self.session.feed_with(received, pause)..];
        }
        if self.input.capacity() - self.input.len() < received.len() {
            self.input.reserve_exact(received.len() + self.input.len() / 8);
        }
        self.input.extend_from_slice(received);
        if is_continued {
            self.taken += self.session.feed_with(&self.input[self.taken..], pause);
            if self.taken * 2 >= self.input.len() {
                self.input = self.input[self.taken..].to_vec();
                self.taken = 0;
            }
        }
    }

    /// Writes output until the socket would block. Returns whether all of it has been sent.
    pub fn flush(&mut self) -> io::Result<bool> {
        let out = self.session.output();
        // A reply that overflows is replaced by an error. So this overflow comes from other output,
        // such as a pub/sub message.
        if out.overflowed() {
            return Err(ErrorKind::OutOfMemory.into());
        }
        while let unsent @ [_, ..] = &out.as_bytes()[self.sent..] {
            match self.stream.write(unsent) {
                Ok(len) => self.sent += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        out.clear(KEPT_BYTES);
        self.sent = 0;
        Ok(true)
    }
}
