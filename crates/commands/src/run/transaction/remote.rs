//! A transaction on a server. It sends `WATCH`, the reads and `MULTI`, and retries if the keys have
//! changed meanwhile.

use std::time::Instant;

use shardis_keyspace::{Error, Kind, Result, Value};

use super::state::{Source, Transaction, partly_applied};
use crate::run::link::offload;
use crate::run::queued::{Queue, Receive};
use crate::{Frame, Key, Link, Request, Watching};

/// The result of one run of the closure, and the commands that it queued.
struct Plan<'a, R, E> {
    outcome: Result<R, E>,
    queue: Option<Queue<'a>>,
    checked: Result<()>,
}

impl<'a, R, E: From<Error>> Plan<'a, R, E> {
    fn make(
        (link, watching): (&dyn Link, &mut dyn Watching),
        keys: &[impl Key],
        body: impl FnOnce(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Self {
        let source = Source::Server { watching, is_valkey: link.is_valkey() };
        let mut transaction = Transaction::new(source, keys);
        match body(&mut transaction) {
            // The closure may have failed because a key changed between two reads. So an empty
            // transaction is still committed, to find out whether to retry.
            outcome @ Err(_) => Self { outcome, queue: None, checked: Ok(()) },
            outcome => {
                Self { outcome, checked: transaction.check().map(drop), queue: transaction.queue }
            }
        }
    }

    /// Returns the requests to commit, and the receivers of their replies. Both are empty if any
    /// command cannot run.
    fn send(&mut self, link: &dyn Link) -> (Vec<Request>, Vec<Receive<'_>>) {
        let commands = self.queue.iter_mut().flat_map(|queue| queue.iter_mut(0));
        let (requests, receivers): (Vec<_>, _) =
            commands.map(|it| it.send(link.is_valkey())).unzip();
        match self.checked.clone().and_then(|()| requests.into_iter().collect()) {
            Ok(requests) => (requests, receivers),
            Err(error) => {
                self.checked = Err(error);
                (Vec::new(), Vec::new())
            }
        }
    }

    fn conclude(self, received: Result<()>) -> Result<R, E> {
        self.checked.and(received)?;
        self.outcome
    }
}

fn receive(receivers: Vec<Receive<'_>>, replies: Vec<Frame>) -> Result<()> {
    let outcomes = receivers.into_iter().zip(replies).map(|(receive, reply)| receive(reply));
    outcomes.enumerate().map(partly_applied).fold(Ok(()), Result::and)
}

pub(super) fn transact<'a, R, E: From<Error>>(
    link: &dyn Link,
    keys: &[impl Key],
    mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    let names: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
    let start = Instant::now();
    let mut tries = 0;
    loop {
        let mut watching = link.watch(&names)?;
        let mut plan = Plan::make((link, &mut *watching), keys, &mut body);
        let (requests, receivers) = plan.send(link);
        if let Some(received) =
            watching.commit(&requests)?.map(|replies| receive(receivers, replies))
        {
            return plan.conclude(received);
        }
        drop(watching);
        tries += 1;
        link.back_off(start, tries)?;
    }
}

/// Answers the closure's reads from replies that have already arrived. The first read that has no
/// reply yet is kept in `wanted`.
struct Replay {
    watching: Box<dyn Watching>,
    known: Vec<(Vec<u8>, Frame)>,
    /// How many reads this run of the closure has made.
    reads: usize,
    wanted: Option<Request>,
}

impl Watching for Replay {
    fn now_ms(&self) -> u64 {
        self.watching.now_ms()
    }

    fn kind(&self, key: &[u8]) -> Result<Option<Kind>> {
        self.watching.kind(key)
    }

    fn read(&mut self, request: Request) -> Frame {
        match self.known.get(self.reads).filter(|_| self.wanted.is_none()) {
            Some((bytes, reply)) if bytes == request.as_bytes() => {
                self.reads += 1;
                reply.clone()
            }
            _ => {
                self.wanted.get_or_insert(request);
                Frame::Failed(Error::NotRun)
            }
        }
    }

    fn commit(&mut self, requests: &[Request]) -> Result<Option<Vec<Frame>>> {
        self.watching.commit(requests)
    }
}

impl Replay {
    /// Fetches the reply to the `wanted` read. If the closure's reads differ from those of its last
    /// run, this backs off first, so a closure whose reads keep changing times out.
    fn fetch(mut self, link: &dyn Link, start: Instant) -> Result<Self> {
        if self.reads < self.known.len() {
            link.back_off(start, 0)?;
        }
        self.known.truncate(std::mem::take(&mut self.reads));
        let request = self.wanted.take().expect("a read is wanted");
        self.known.push((request.as_bytes().into(), self.watching.read(request)));
        Ok(self)
    }
}

/// Runs a transaction as a future. The closure cannot await, so it runs once for each of its reads,
/// and once more when all the replies are known.
pub(super) async fn transact_async<'a, R, E: From<Error>>(
    link: &dyn Link,
    keys: &[impl Key],
    mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    let start = Instant::now();
    let mut tries = 0;
    loop {
        let names: Vec<Value> = keys.iter().map(|key| key.as_ref().into()).collect();
        let watch =
            move |link: &dyn Link| link.watch(&names.iter().map(|it| &**it).collect::<Vec<_>>());
        let watching = offload(link, watch).await?;
        let mut replay = Replay { watching, known: Vec::new(), reads: 0, wanted: None };
        let mut plan = loop {
            let plan = Plan::make((link, &mut replay), keys, &mut body);
            if replay.wanted.is_none() {
                break plan;
            }
            drop(plan);
            replay = offload(link, move |link| replay.fetch(link, start)).await?;
        };
        let (requests, receivers) = plan.send(link);
        let replies = offload(link, move |_| replay.commit(&requests)).await?;
        if let Some(received) = replies.map(|replies| receive(receivers, replies)) {
            return plan.conclude(received);
        }
        tries += 1;
        offload(link, move |link| link.back_off(start, tries)).await?;
    }
}
