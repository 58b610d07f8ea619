//! The server's thread: accepts connections, and gives each that has work a turn.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use parking_lot::Mutex;
use shardis_wire::{Host, Peer, Session};
use slab::Slab;

use super::ServerOptions;
use super::client::{Client, Next};

const LISTENER: Token = Token(usize::MAX);
const SIGNAL: Token = Token(usize::MAX - 1);
/// The most that a client sends in one turn.
const READ_BYTES: usize = 64 << 10;
/// How soon to try again when the process has run out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// How other threads reach the loop.
pub(super) struct Signal {
    waker: mio::Waker,
    woken: Mutex<Vec<usize>>,
    is_stopping: AtomicBool,
}

impl Signal {
    pub fn stop(&self) -> io::Result<()> {
        self.is_stopping.store(true, Ordering::Release);
        self.waker.wake()
    }
}

struct ClientWaker(Arc<Signal>, usize);

impl Wake for ClientWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.0.woken.lock();
        woken.push(self.1);
        if woken.len() == 1 {
            // It fails only if the loop has gone.
            let _ = self.0.waker.wake();
        }
    }
}

pub(super) struct EventLoop {
    poll: Poll,
    listener: TcpListener,
    signal: Arc<Signal>,
    host: Arc<Host>,
    options: ServerOptions,
    clients: Slab<Client>,
    turns: VecDeque<usize>,
    committing: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    accept_at: Option<Instant>,
    held_bytes: usize,
}

impl EventLoop {
    pub fn new(
        listener: std::net::TcpListener,
        host: Arc<Host>,
        options: ServerOptions,
    ) -> io::Result<(Self, Arc<Signal>)> {
        listener.set_nonblocking(true)?;
        let (poll, mut listener) = (Poll::new()?, TcpListener::from_std(listener));
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let waker = mio::Waker::new(poll.registry(), SIGNAL)?;
        let signal = Arc::new(Signal { waker, woken: Mutex::default(), is_stopping: false.into() });
        let (clients, turns, committing, timers, accept_at, held_bytes) = Default::default();
        let this = Self {
            poll,
            listener,
            signal: signal.clone(),
            host,
            options,
            clients,
            turns,
            committing,
            timers,
            accept_at,
            held_bytes,
        };
        Ok((this, signal))
    }

    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; READ_BYTES]);
        while !self.signal.is_stopping.load(Ordering::Acquire) {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => events.iter().for_each(|event| self.note(event)),
            }
            self.check_timers();
            for _ in 0..self.turns.len() {
                if let Some(id) = self.turns.pop_front() {
                    self.give_turn(id, |client| client.take_turn(&mut buffer));
                }
            }
            while let Some(id) = self.committing.pop_front() {
                self.give_turn(id, Client::finish_turn);
            }
        }
        self.clients.iter_mut().for_each(|(_, client)| _ = client.flush());
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.turns.is_empty() {
            return Some(Duration::ZERO);
        }
        let next =
            self.timers.first().map(|&(at, _)| at).into_iter().chain(self.accept_at).min()?;
        Some(next.saturating_duration_since(Instant::now()))
    }

    fn note(&mut self, event: &mio::event::Event) {
        match event.token() {
            LISTENER => self.accept(),
            SIGNAL => {
                let woken = std::mem::take(&mut *self.signal.woken.lock());
                woken.into_iter().for_each(|id| self.enqueue(id));
            }
            Token(id) => {
                if let Some(client) = self.clients.get_mut(id) {
                    client.note(event);
                }
                self.enqueue(id);
            }
        }
    }

    fn check_timers(&mut self) {
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= Instant::now()) {
            self.timers.remove(&(at, id));
            self.enqueue(id);
        }
        if self.accept_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.accept();
        }
    }

    fn enqueue(&mut self, id: usize) {
        if self
            .clients
            .get_mut(id)
            .is_some_and(|client| !std::mem::replace(&mut client.is_queued, true))
        {
            self.turns.push_back(id);
        }
    }

    fn accept(&mut self) {
        loop {
            match self.listener.accept() {
                Ok((mut stream, _)) if self.clients.len() >= self.options.max_clients => {
                    let _ = stream.write(b"-ERR max number of clients reached\r\n");
                }
                // A connection that fails this early is simply dropped.
                Ok((stream, _)) => _ = self.admit(stream),
                Err(error) => {
                    self.accept_at = (error.kind() != ErrorKind::WouldBlock)
                        .then(|| Instant::now() + ACCEPT_PAUSE);
                    return;
                }
            }
        }
    }

    fn admit(&mut self, mut stream: TcpStream) -> io::Result<()> {
        let id = self.clients.vacant_key();
        stream.set_nodelay(true)?;
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(300));
        socket2::SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        self.poll.registry().register(
            &mut stream,
            Token(id),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        let stream = Arc::new(stream);
        let weak = Arc::downgrade(&stream);
        let is_connected = move || {
            weak.upgrade().is_some_and(|stream| {
                stream
                    .peek(&mut [0])
                    .map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |len| len > 0)
            })
        };
        let peer = Peer {
            address: stream.peer_addr()?.to_string(),
            local_address: stream.local_addr()?.to_string(),
            password: self.options.password.as_deref().map(Into::into),
            db: 0,
            waker: Arc::new(ClientWaker(self.signal.clone(), id)).into(),
            is_connected: Some(Arc::new(is_connected)),
        };
        let mut session = Session::new(self.host.clone(), peer);
        session.output().set_limit(self.options.max_buffer_bytes / 8 * 7);
        self.clients.insert(Client::new(stream, session));
        Ok(())
    }

    fn give_turn(&mut self, id: usize, turn: impl FnOnce(&mut Client) -> io::Result<Next>) {
        let Some(client) = self.clients.get_mut(id) else { return };
        client.is_queued = false;
        // A bug that one client meets must not take the server from the others.
        let next = catch_unwind(AssertUnwindSafe(|| turn(client).unwrap_or(Next::Close)));
        let Ok(next @ (Next::Wait | Next::Again | Next::Commit)) = next else {
            return self.close(id);
        };
        if client.deadline() != client.timer {
            if let Some(at) = client.timer {
                self.timers.remove(&(at, id));
            }
            client.timer = client.deadline();
            self.timers.extend(client.timer.map(|at| (at, id)));
        }
        let held = client.held_bytes();
        self.held_bytes =
            self.held_bytes + held - std::mem::replace(&mut client.counted_bytes, held);
        match next {
            Next::Again => self.enqueue(id),
            Next::Commit => self.committing.push_back(id),
            _ => {}
        }
        while self.held_bytes > self.options.max_buffer_bytes
            && let Some((largest, _)) =
                self.clients.iter().max_by_key(|(_, client)| client.counted_bytes)
        {
            self.close(largest);
        }
    }

    /// Closing the socket also takes it out of the poll.
    fn close(&mut self, id: usize) {
        let client = self.clients.remove(id);
        if let Some(at) = client.timer {
            self.timers.remove(&(at, id));
        }
        self.held_bytes -= client.counted_bytes;
    }
}
