//! Turns commands into requests to a server, and reads its replies. Everything that this module
//! exports is in scope in the `sends` part of each command.

mod frame;
mod replies;
pub(crate) mod request;
mod spelling;
mod stream;
mod stream_wait;
mod wait;
mod watching;
mod zset_range;

pub use frame::{Frame, FromFrame};
pub(crate) use replies::*;
pub use request::{Request, Spread};
use shardis_keyspace::Result;
pub(crate) use spelling::{KEEPTTL, PERSIST};
pub(crate) use stream_wait::{group_wait, read_wait, read_wait_async};
pub(crate) use wait::ServerWait;
pub use watching::Watching;

use crate::{Command, Link};

/// Runs one command on a server.
#[inline]
pub fn run<C: Command>(link: &(impl Link + ?Sized), command: C) -> Result<C::Output> {
    let (request, read) = Request::of(command, link.is_valkey());
    read(link.exchange(&[request?]).remove(0))
}

/// As [`run`], without blocking the thread.
pub(crate) async fn run_async<C: Command>(link: &dyn Link, command: C) -> Result<C::Output> {
    let pop = command.popping().map(|popping| popping.pop);
    let (request, reader) = request::Reader::of(command, link.is_valkey());
    reader.read(link.exchange_async(vec![request?], pop).await.remove(0))
}
