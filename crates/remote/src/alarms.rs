//! Lets recipes wait for a key on a server.
//!
//! Changes are announced on one channel. A thread repeats each on a small keyspace in this process, whose
//! alarms and timers then serve as they do for a store.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use shardis_commands::Frame;
use shardis_keyspace::{Alarm, Clock, Keyspace, Options, Result, system_ms};

use crate::connection::node::Line;
use crate::routing::servers::Servers;

pub(crate) const CHANNEL: &str = "shardis:changed";
/// An announcement is lost if its sender dies first, or while the subscription is down.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// This machine's clock, set by the server's.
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
    /// The keyspace that repeats the announcements. It is made, with its thread, for the first alarm.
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
        let (mirror, line, servers) =
            (keyspace.clone(), subscribe(servers), Arc::downgrade(servers));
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
            // After a failure, or a silence as long as the timeout, which may be one.
            other => {
                std::thread::sleep(if other.is_none() { LOOK_AGAIN_AFTER } else { Duration::ZERO });
                line = servers.upgrade().and_then(|servers| subscribe(&servers));
            }
        }
    }
}
