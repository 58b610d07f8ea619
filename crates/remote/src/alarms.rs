//! Lets recipes wait for a key on a server.
//!
//! Changes are announced on one channel. A thread repeats each on a small keyspace in this process, whose
//! alarms and timers then serve as they do for a store.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use shardis_commands::Frame;
use shardis_keyspace::{Alarm, Clock, Keyspace, Options, Result, system_ms};

use crate::node::Line;
use crate::remote::Inner;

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

impl Inner {
    pub fn alarm(self: &Arc<Self>, key: Option<&[u8]>) -> Result<Alarm> {
        let keyspace = self.alarms.get_or_init(|| {
            let options =
                Options { shards: Some(1), clock: Some(self.clock.clone()), ..Options::default() };
            let (keyspace, inner) =
                (Keyspace::new(options).expect("the options are valid"), Arc::downgrade(self));
            let (mirror, line) = (keyspace.clone(), self.subscribe());
            // Without the thread, alarms still go off by their limit.
            let _ = std::thread::Builder::new()
                .name("shardis-alarms".into())
                .spawn(move || listen(&inner, line, &mirror));
            keyspace
        });
        Ok(keyspace.alarm(key)?.by(key.map(|_| Instant::now() + LOOK_AGAIN_AFTER)))
    }

    fn subscribe(&self) -> Option<Line> {
        let mut line = self.topology().primaries[0].connect().ok()?;
        line.call::<()>("SUBSCRIBE", &[CHANNEL]).ok().map(|()| line)
    }
}

fn listen(inner: &Weak<Inner>, mut line: Option<Line>, mirror: &Keyspace) {
    while inner.strong_count() > 0 {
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
                line = inner.upgrade().and_then(|inner| inner.subscribe());
            }
        }
    }
}
