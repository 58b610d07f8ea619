//! A server with a connection for each benchmark thread.

use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use shardis_servers::{Client, Program, Server};

use crate::touch;

/// Commands in one pipeline, and keys in one `mget`.
pub(crate) const DEPTH: usize = 32;

pub(crate) struct Remote {
    clients: [Mutex<Client>; 2],
    server: Server,
}

impl Remote {
    pub(crate) fn start(program: &Program) -> Result<Self> {
        let server = Server::start(program)?;
        Ok(Self { clients: [server.connect()?, server.connect()?].map(Mutex::new), server })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.server.pid()
    }

    pub(crate) fn client(&self) -> MutexGuard<'_, Client> {
        let [first, second] = &self.clients;
        first.try_lock().or_else(|_| second.lock()).expect("another thread failed")
    }

    /// Sends one command, and returns how many strings and numbers came back.
    pub(crate) fn call(&self, command: &[&[u8]]) -> usize {
        let mut client = self.client();
        client.queue(command);
        read_replies(&mut client, 1, |_| true)
    }
}

/// Reads `replies` replies, and returns how many of their strings and numbers `counts` admits.
pub(crate) fn read_replies(
    client: &mut Client,
    replies: usize,
    counts: impl Fn(&[u8]) -> bool,
) -> usize {
    let mut items = 0;
    for _ in 0..replies {
        let read = client.skim(|item| {
            touch(item);
            items += usize::from(counts(item));
        });
        read.expect("the server failed");
    }
    items
}
