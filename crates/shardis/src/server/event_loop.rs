//! The server's thread: accepts connections, and gives each that has work a turn.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use parking_lot::Mutex;
use shardis_session::{Host, Peer, Session};
use slab::Slab;

use super::ServerOptions;
use super::client::{Client, Next, Readiness};
use super::socket::{Listener, Socket};

const LISTENER: Token = Token(usize::MAX);
const SIGNAL: Token = Token(usize::MAX - 1);
/// The most bytes that are read from a client in one turn.
const READ_BYTES: usize = 64 << 10;
/// How soon to retry `accept` when the process has run out of file descriptors.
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
            // Waking fails only if the loop has ended.
            let _ = self.0.waker.wake();
        }
    }
}

/// The event loop's record of one client.
#[derive(Default)]
struct Seat {
    /// `None` during the client's turn, in which a busy script may re-enter the loop to serve the
    /// other clients.
    client: Option<Box<Client>>,
    readiness: Readiness,
    counted_bytes: usize,
    timer: Option<Instant>,
    is_queued: bool,
}

/// The buffers for one round of the loop.
struct Scratch {
    events: Events,
    buffer: Vec<u8>,
}

impl Scratch {
    fn new() -> Self {
        Self { events: Events::with_capacity(1024), buffer: vec![0; READ_BYTES] }
    }
}

pub(super) struct EventLoop {
    poll: Poll,
    listeners: Vec<Listener>,
    signal: Arc<Signal>,
    host: Arc<Host>,
    options: ServerOptions,
    clients: Slab<Seat>,
    turns: VecDeque<usize>,
    committing: VecDeque<usize>,
    timers: BTreeSet<(Instant, usize)>,
    accept_at: Option<Instant>,
    held_bytes: usize,
}

impl EventLoop {
    pub fn new(
        mut listeners: Vec<Listener>,
        host: Arc<Host>,
        options: ServerOptions,
    ) -> io::Result<(Self, Arc<Signal>)> {
        let poll = Poll::new()?;
        for listener in &mut listeners {
            poll.registry().register(listener.source(), LISTENER, Interest::READABLE)?;
        }
        let waker = mio::Waker::new(poll.registry(), SIGNAL)?;
        let signal = Arc::new(Signal { waker, woken: Mutex::default(), is_stopping: false.into() });
        let this = Self {
            poll,
            listeners,
            signal: signal.clone(),
            host,
            options,
            clients: Slab::new(),
            turns: VecDeque::new(),
            committing: VecDeque::new(),
            timers: BTreeSet::new(),
            accept_at: None,
            held_bytes: 0,
        };
        Ok((this, signal))
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut scratch = Scratch::new();
        while !self.signal.is_stopping.load(Ordering::Acquire) {
            let timeout = self.timeout();
            self.round(&mut scratch, timeout)
                .inspect_err(|error| tracing::error!(%error, "the server has stopped"))?;
        }
        for (_, seat) in self.clients.iter_mut() {
            if let Some(client) = &mut seat.client {
                let _ = client.flush();
            }
        }
        Ok(())
    }

    /// Waits for work, and gives a turn to each client that has some.
    fn round(
        &mut self,
        Scratch { events, buffer }: &mut Scratch,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => events.iter().for_each(|event| self.note(event)),
        }
        self.check_timers();
        for _ in 0..self.turns.len() {
            if let Some(id) = self.turns.pop_front() {
                self.give_turn(id, |client, this| {
                    let mut scratch = None;
                    // A busy script runs nested rounds. Their errors are ignored, since the outer
                    // loop will meet them again once the script has ended.
                    let mut pause = || {
                        _ = this
                            .round(scratch.get_or_insert_with(Scratch::new), Some(Duration::ZERO))
                    };
                    client.take_turn(buffer, &mut pause)
                });
            }
        }
        while let Some(id) = self.committing.pop_front() {
            self.give_turn(id, |client, _| client.finish_turn());
        }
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
                if let Some(seat) = self.clients.get_mut(id) {
                    seat.readiness.add(event);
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
        if let Some(seat) = self.clients.get_mut(id)
            && !seat.is_queued
        {
            seat.is_queued = true;
            self.turns.push_back(id);
        }
    }

    fn accept(&mut self) {
        for at in 0..self.listeners.len() {
            loop {
                match self.listeners[at].accept() {
                    Ok(socket) if self.clients.len() >= self.options.max_clients => {
                        let _ = socket.write(b"-ERR max number of clients reached\r\n");
                    }
                    // A connection that fails this early is simply dropped.
                    Ok(socket) => _ = self.admit(socket),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        self.accept_at = Some(Instant::now() + ACCEPT_PAUSE);
                        break;
                    }
                }
            }
        }
    }

    fn admit(&mut self, mut socket: Socket) -> io::Result<()> {
        let id = self.clients.vacant_key();
        let [address, local_address] = socket.prepare()?;
        self.poll.registry().register(
            socket.source(),
            Token(id),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        let socket = Arc::new(socket);
        let weak = Arc::downgrade(&socket);
        let peer = Peer {
            address,
            local_address,
            password: self.options.password.as_deref().map(Into::into),
            db: 0,
            waker: Arc::new(ClientWaker(self.signal.clone(), id)).into(),
            is_connected: Some(Arc::new(move || {
                weak.upgrade().is_some_and(|socket| socket.is_connected())
            })),
            shutdown: self.options.on_shutdown.clone(),
        };
        let mut session = Session::new(self.host.clone(), peer);
        session.output().set_limit(self.options.max_buffer_bytes / 8 * 7);
        self.clients
            .insert(Seat { client: Some(Client::new(socket, session).into()), ..Seat::default() });
        Ok(())
    }

    fn give_turn(
        &mut self,
        id: usize,
        turn: impl FnOnce(&mut Client, &mut Self) -> io::Result<Next>,
    ) {
        let Some(seat) = self.clients.get_mut(id) else { return };
        // The client is absent while its own script runs. It stays marked as queued, and so is
        // queued again when that turn ends.
        let Some(mut client) = seat.client.take() else { return };
        seat.is_queued = false;
        client.note(std::mem::take(&mut seat.readiness));
        // A panic in one client's command must not stop the server for the other clients.
        let next =
            catch_unwind(AssertUnwindSafe(|| turn(&mut client, self).unwrap_or(Next::Close)));
        let next =
            next.inspect_err(|_| tracing::error!("a command panicked, and its client is dropped"));
        let Ok(next @ (Next::Wait | Next::Again | Next::Commit)) = next else {
            return self.close(id);
        };
        let seat = &mut self.clients[id];
        if client.deadline() != seat.timer {
            if let Some(at) = seat.timer {
                self.timers.remove(&(at, id));
            }
            seat.timer = client.deadline();
            if let Some(at) = seat.timer {
                self.timers.insert((at, id));
            }
        }
        let held = client.held_bytes();
        self.held_bytes = self.held_bytes + held - seat.counted_bytes;
        seat.counted_bytes = held;
        seat.client = Some(client);
        if std::mem::take(&mut seat.is_queued) || next == Next::Again {
            self.enqueue(id);
        }
        if next == Next::Commit {
            self.committing.push_back(id);
        }
        self.shed_memory();
    }

    fn shed_memory(&mut self) {
        while self.held_bytes > self.options.max_buffer_bytes
            && let Some((largest, seat)) =
                self.clients.iter().max_by_key(|(_, seat)| seat.counted_bytes)
            && seat.client.is_some()
        {
            tracing::warn!(
                bytes = seat.counted_bytes,
                "clients hold too much memory, so the one with the most is dropped"
            );
            self.close(largest);
        }
    }

    /// Closing the socket also takes it out of the poll.
    fn close(&mut self, id: usize) {
        let seat = self.clients.remove(id);
        if let Some(at) = seat.timer {
            self.timers.remove(&(at, id));
        }
        self.held_bytes -= seat.counted_bytes;
    }
}
