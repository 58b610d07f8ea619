//! A session with no socket, and requests decoded from bytes for the fuzzer.

use std::sync::Arc;

use arbitrary::Unstructured;
use shardis::{Eviction, ManualClock, Store, prelude::*};
use shardis_commands::Internals;
use shardis_servers::Reply;
use shardis_session::{Host, Peer, Session};

use crate::generate::{Generator, Request};

/// A client of a store, called directly.
pub struct Local(Session);

impl Local {
    /// A new client of `store`, with a broker of its own.
    pub fn new(store: &Store) -> Self {
        Self(Session::new(
            Arc::new(Host::new(store.keyspace().clone(), Arc::default(), None)),
            Peer::local(0),
        ))
    }

    /// Runs a request, and returns all that it wrote.
    pub fn call_raw(&mut self, request: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut packed = format!("*{}\r\n", request.len()).into_bytes();
        for word in request.iter().map(AsRef::as_ref) {
            packed.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        self.feed(&packed)
    }

    /// Whether it is blocked or closing, and so takes no more requests.
    pub fn is_stuck(&self) -> bool {
        self.0.is_blocked() || self.0.is_closing()
    }

    /// Runs whole requests, and returns all that they wrote.
    pub fn feed(&mut self, packed: &[u8]) -> Vec<u8> {
        assert_eq!(self.0.feed(packed), packed.len());
        let written = self.0.output().as_bytes().to_vec();
        self.0.output().clear(0);
        written
    }

    /// Runs a request that has one reply.
    pub fn call(&mut self, request: &[impl AsRef<[u8]>]) -> Reply {
        Reply::read(&mut &self.call_raw(request)[..]).unwrap()
    }
}

/// Runs requests decoded from `bytes` under a memory limit. Panics if a reply is malformed, the limit
/// is passed, or memory is left once the keys have gone.
pub fn run(bytes: &[u8]) {
    const LIMIT: usize = 256 << 10;
    let (mut input, clock) = (Unstructured::new(bytes), ManualClock::at_ms(1 << 40));
    let eviction = *input.choose(&[Eviction::Never, Eviction::WithTtl, Eviction::AllKeys]).unwrap();
    let store =
        Store::builder().max_memory(LIMIT, eviction).shards(3).clock(clock.clone()).open().unwrap();
    let (empty_bytes, mut client) = (store.stats().unwrap().bytes, Local::new(&store));
    while let Ok(kind @ 1..) = input.arbitrary::<u8>() {
        let mut generator = Generator::new(|below| input.choose_index(below).unwrap_or(0));
        let mut request: Request =
            if kind % 16 == 0 { generator.bloom_request() } else { generator.request() };
        if kind % 4 == 1 {
            let (at, len) = (input.choose_index(request.len()).unwrap_or(0), usize::from(kind / 8));
            request[at] = input.bytes(len).unwrap_or_default().to_vec();
        }
        let written = client.call_raw(&request);
        let mut rest = &written[..];
        while !rest.is_empty() {
            Reply::read(&mut rest).unwrap();
        }
        if client.is_stuck() {
            client = Local::new(&store);
        }
        clock.advance(std::time::Duration::from_secs(if kind == 255 { 200_000 } else { 0 }));
        assert!(store.stats().unwrap().bytes <= LIMIT + LIMIT / 20, "{request:?}");
    }
    drop(client);
    store.flushall().unwrap();
    assert_eq!(store.stats().unwrap().bytes, empty_bytes);
}
