//! Lets recipes wait for a key on a server.
//!
//! Recipes announce each changed key on one Pub/Sub channel. A thread listens there, and writes
//! each announced key in a small in-process keyspace, the mirror. Waiters then use the mirror's
//! alarms and timers, as they would a store's.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use shardis_commands::Frame;
use shardis_keyspace::{Alarm, Clock, Keyspace, Options, Result, system_ms};

use crate::connection::node::Line;
use crate::routing::servers::Servers;

pub(crate) const CHANNEL: &str = "shardis:changed";
/// How often a waiter checks its key without an announcement. An announcement is lost if its sender
/// dies before sending it, or while the subscription is down.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// An estimate of the server's clock: this machine's clock plus the last measured offset.
#[derive(Default)]
pub(crate) struct ServerClock {
    ahead_ms: AtomicI64,
}

impl ServerClock {
    pub fn set(&self, now_ms: u64) {
        self.ahead_ms.store(now_ms as i64 - system_ms() as i64, Relaxed);
    }
}

impl Clock for ServerClock {
    fn now_ms(&self) -> u64 {
        (system_ms() as i64 + self.ahead_ms.load(Relaxed)) as u64
    }
}

/// The alarms of one `Remote`.
#[derive(Default)]
pub(crate) struct Alarms {
    pub clock: Arc<ServerClock>,
    /// The keyspace in which announced keys are written. The first alarm creates it and its thread.
    mirror: OnceLock<Keyspace>,
}

impl Alarms {
    pub fn has_started(&self) -> bool {
        self.mirror.get().is_some()
    }

    pub fn alarm(&self, servers: &Arc<Servers>, key: Option<&[u8]>) -> Result<Alarm> {
        let mirror = self.mirror.get_or_init(|| self.start(servers));
        Ok(mirror.alarm(key)?.by(key.map(|_| Instant::now() + LOOK_AGAIN_AFTER)))
    }

    fn start(&self, servers: &Arc<Servers>) -> Keyspace {
        let options =
            Options { shards: Some(1), clock: Some(self.clock.clone()), ..Options::default() };
        let keyspace = Keyspace::new(options).expect("the options are valid");
        let mirror = keyspace.clone();
        let line = subscribe(servers);
        let servers = Arc::downgrade(servers);
        // If the thread cannot start, alarms still go off by their timers.
        let thread = std::thread::Builder::new().name("shardis-alarms".into());
        let _ = thread.spawn(move || listen(&servers, line, &mirror));
        keyspace
    }
}

fn subscribe(servers: &Servers) -> Option<Line> {
    let mut line = servers.topology().primaries[0].connect().ok()?;
    line.call::<()>("SUBSCRIBE", &[CHANNEL]).ok().map(|()| line)
}

fn listen(servers: &Weak<Servers>, mut line: Option<Line>, mirror: &Keyspace) {
    while servers.strong_count() > 0 {
        match line.as_mut().map(Line::receive) {
            Some(Ok(Frame::List(message))) => {
                if let [_, _, Frame::Text(key)] = &message[..] {
                    let _ = mirror
                        .access()
                        .write(key, |slot| slot.put_string(b"", None).map(|()| slot.remove()));
                }
            }
            // Subscribe again after a failure. A read timeout counts too, since the connection may
            // be dead.
            other => {
                if other.is_none() {
                    std::thread::sleep(LOOK_AGAIN_AFTER);
                }
                line = servers.upgrade().and_then(|servers| subscribe(&servers));
            }
        }
    }
}
