//! Pops that wait: who is served, who is woken, and that nothing is lost.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use shardis::blocking::WaitFuture;
use shardis::list::End;
use shardis::zset::Extreme;
use shardis::{Error, Store, Value, prelude::*};

const MOMENT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A future that has been polled once, and so is in the queue.
struct Task<T: Send + 'static>(WaitFuture<T>, Arc<Wakes>);

impl<T: Send + 'static> Task<T> {
    fn start(future: WaitFuture<T>) -> Self {
        let mut task = Self(future, Arc::default());
        assert!(task.poll().is_none());
        task
    }

    fn poll(&mut self) -> Option<T> {
        match Pin::new(&mut self.0).poll(&mut Context::from_waker(&Waker::from(self.1.clone()))) {
            Poll::Ready(outcome) => Some(outcome.unwrap().unwrap()),
            Poll::Pending => None,
        }
    }

    fn was_woken(&self) -> bool {
        self.1.0.load(SeqCst) > 0
    }
}

#[test]
fn waiters_are_served_in_order_and_only_they_are_woken() {
    /// A future that is not polled for this long loses its turn, so a try that was held up shows nothing.
    const TURN: Duration = Duration::from_millis(4);
    shardis_tests::eventually("a try has ended within one turn", || {
        let store = Store::new();
        let mut tasks = [(); 3].map(|()| Task::start(store.blpop_async(&["other", "jobs"], None)));
        let start = std::time::Instant::now();
        store.rpush_many("jobs", &["first", "second"]).unwrap();
        let woken = tasks.each_ref().map(Task::was_woken);
        let latecomers = (tasks[2].poll(), store.blpop(&["jobs"], Duration::ZERO));
        let served = [tasks[0].poll(), tasks[1].poll()];
        let was_last_woken = tasks[2].was_woken();
        if start.elapsed() >= TURN {
            return false;
        }
        assert_eq!(woken, [true, false, false]);
        assert_eq!(latecomers, (None, Ok(None)), "a later waiter must not jump the queue");
        assert_eq!(served, ["first", "second"].map(|it| Some(("jobs".into(), it.into()))));
        assert!(!was_last_woken);
        true
    });
}

#[test]
fn a_dropped_future_loses_nothing_and_passes_its_turn_on() {
    let store = Store::new();
    let [first, mut second] = [(); 2].map(|()| Task::start(store.bzpopmin_async(&["z"], None)));
    store.zadd("z", "member", 1.5).unwrap();
    assert!(first.was_woken() && !second.was_woken());
    drop(first);
    assert!(second.was_woken());
    assert_eq!(second.poll(), Some(("z".into(), ("member".into(), 1.5))));
}

#[test]
fn whatever_leaves_a_list_at_the_key_wakes_its_waiter() {
    type Fill = fn(&Store) -> shardis::Result<()>;
    let fills: [Fill; 5] = [
        |store| store.rename("source", "k"),
        |store| store.copy("source", "k", false).map(drop),
        |store| store.sort_store("source", Default::default(), "k").map(drop),
        |store| store.blmove("source", "k", End::Left, End::Left, None).map(drop),
        |store| store.db(1)?.rpush("k", 1).and_then(|_| store.swapdb(0, 1)),
    ];
    for fill in fills {
        let store = Store::new();
        let mut task = Task::start(store.blmpop_async(&["k"], End::Right, 5, None));
        store.zadd("k", "of the wrong kind", 0.0).and_then(|_| store.del("k")).unwrap();
        assert!(!task.was_woken());
        store.rpush("source", 1).and_then(|_| fill(&store)).unwrap();
        assert!(task.was_woken());
        assert_eq!(task.poll(), Some(("k".into(), vec!["1".into()])));
    }
}

#[test]
fn waits_time_out_and_wrong_kinds_fail_at_once() {
    let store = Store::new();
    assert_eq!(store.brpop(&["k"], MOMENT), Ok(None));
    assert_eq!(pollster::block_on(store.bzmpop_async(&["k"], Extreme::Max, 1, MOMENT)), Ok(None));
    store.set("k", 1).unwrap();
    assert!(matches!(store.blpop(&["k"], None), Err(Error::WrongType { .. })));
}

#[test]
fn every_element_reaches_exactly_one_consumer() {
    const ELEMENTS: usize = 6000;
    let (store, taken) = (Store::new(), AtomicUsize::new(0));
    let consume = |kind: usize| {
        let mut got = Vec::<Value>::new();
        while taken.load(SeqCst) < ELEMENTS {
            let popped = match kind {
                0 => store.blpop(&["in", "moved"], MOMENT),
                1 => pollster::block_on(store.brpop_async(&["moved", "in"], MOMENT)),
                2 => store.blmove("in", "moved", End::Left, End::Right, MOMENT).map(|_| None),
                _ => store.blpop(&["in"], Duration::from_micros(20)),
            };
            got.extend(
                popped
                    .unwrap()
                    .map(|(_, element)| element)
                    .inspect(|_| _ = taken.fetch_add(1, SeqCst)),
            );
        }
        got
    };
    let mut all = std::thread::scope(|scope| {
        let consumers = [0, 1, 2, 3].map(|kind| scope.spawn(move || consume(kind)));
        (0..ELEMENTS).for_each(|id| _ = store.rpush("in", id).unwrap());
        consumers.map(|consumer| consumer.join().unwrap()).concat()
    });
    all.sort();
    all.dedup();
    assert_eq!((all.len(), taken.load(SeqCst), store.dbsize()), (ELEMENTS, ELEMENTS, Ok(0)));
}
