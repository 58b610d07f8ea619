//! One connection: moves bytes between its socket and its session.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use shardis_session::Session;

use super::socket::Socket;

/// What an idle connection keeps of its reply buffer.
const KEPT_BYTES: usize = 8 << 10;

pub(super) struct Client {
    stream: Arc<Socket>,
    session: Session,
    /// Received, and from `taken` on not yet run.
    input: Vec<u8>,
    taken: usize,
    /// How much of the session's output has gone.
    sent: usize,
    /// Whether the socket may have more. Events come only when that changes.
    may_read: bool,
    is_hung_up: bool,
    is_at_end: bool,
}

/// What the poll has said of a socket.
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

#[derive(PartialEq, Eq)]
pub(super) enum Next {
    Wait,
    /// There is more to do, once the others have had their turn.
    Again,
    /// Its turn is to be finished after the others', so that their writes share a sync.
    Commit,
    Close,
}

impl Client {
    pub fn new(stream: Arc<Socket>, session: Session) -> Self {
        let (input, taken, sent, may_read, is_hung_up, is_at_end) = Default::default();
        Self { stream, session, input, taken, sent, may_read, is_hung_up, is_at_end }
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

    /// Reads once and runs what it can. `buffer` is shared by all clients, and `pause` is as for [`Session::feed_with`].
    ///
    /// It reads even while the client is blocked or not reading, since many write a whole pipeline first.
    /// The event loop drops one that takes too much memory.
    pub fn take_turn(&mut self, buffer: &mut [u8], pause: &mut dyn FnMut()) -> io::Result<Next> {
        self.session.poll();
        let received = if self.may_read { self.receive(buffer)? } else { 0 };
        self.run(&buffer[..received], pause);
        if self.session.has_uncommitted() { Ok(Next::Commit) } else { self.finish_turn() }
    }

    /// Sends what it can.
    pub fn finish_turn(&mut self) -> io::Result<Next> {
        let was_ready = self.session.is_ready();
        let is_flushed = self.flush()?;
        let is_resumed = !was_ready && self.session.is_ready();
        let is_stuck = self.session.is_blocked() && self.is_hung_up;
        Ok(
            if is_stuck
                || is_flushed && (self.session.is_closing() || self.is_at_end && !is_resumed)
            {
                Next::Close
            } else if is_resumed || self.may_read {
                Next::Again
            } else {
                Next::Wait
            },
        )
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
        // On Linux a short read has drained the socket, which saves a call that would only say so.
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
                self.input = self.input[std::mem::take(&mut self.taken)..].to_vec();
            }
        }
    }

    /// Returns whether all the output has gone.
    pub fn flush(&mut self) -> io::Result<bool> {
        let out = self.session.output();
        // Only what no command wrote, such as a message, is left overflowing.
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
