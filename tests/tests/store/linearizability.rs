//! Concurrent histories, each checked for an order of its calls that a plain map would agree with.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Store, cmd, prelude::*};

const KEYS: [&str; 3] = ["a", "b", "d"];
const THREADS: usize = 3;
const CALLS: usize = 12;

type State = [Option<i64>; 3];

#[derive(Clone, Copy, Debug)]
enum Op {
    Get(usize),
    Set(usize, i64),
    Incr(usize),
    MGet,
    MSet(usize, usize, i64),
    Del(usize, usize),
    Rename(usize, usize),
    Swap(usize, usize),
}

#[derive(Debug)]
struct Call {
    op: Op,
    answer: State,
    start: usize,
    end: usize,
}

impl Op {
    fn random(rng: &mut SmallRng) -> Self {
        let (a, value) = (rng.random_range(0..3), rng.random_range(0..1000) * 100);
        let b = (a + rng.random_range(1..3)) % 3;
        use Op::*;
        [
            Get(a),
            Set(a, value),
            Incr(a),
            MGet,
            MGet,
            MSet(a, b, value),
            Del(a, b),
            Rename(a, b),
            Swap(a, b),
        ][rng.random_range(0..9)]
    }

    fn on_store(self, store: &Store) -> shardis::Result<State> {
        let one = |answer| [answer, None, None];
        Ok(match self {
            Self::Get(a) => one(store.get_as(KEYS[a])?),
            Self::Set(a, value) => store.set(KEYS[a], value).map(|()| one(None))?,
            Self::Incr(a) => one(Some(store.incr(KEYS[a])?)),
            Self::MGet => {
                let values = store.mget(&KEYS)?;
                [0, 1, 2].map(|at| values[at].as_ref().map(|it| it.to_string().parse().unwrap()))
            }
            Self::MSet(a, b, value) => {
                store.mset(&[(KEYS[a], value), (KEYS[b], value)]).map(|()| one(None))?
            }
            Self::Del(a, b) => one(Some(store.del_many(&[KEYS[a], KEYS[b]])? as i64)),
            Self::Rename(a, b) => one(store.rename(KEYS[a], KEYS[b]).ok().map(|()| 1)),
            Self::Swap(a, b) => store.transaction(&[KEYS[a], KEYS[b]], |tx| {
                let values = [tx.read(cmd::get(KEYS[a]))?, tx.read(cmd::get(KEYS[b]))?];
                for (key, value) in [KEYS[b], KEYS[a]].into_iter().zip(values) {
                    tx.queue(cmd::set(key, value.unwrap_or("0".into())));
                }
                Ok(one(None))
            })?,
        })
    }

    fn on_model(self, state: &mut State) -> State {
        let answer = match self {
            Self::Get(a) => state[a],
            Self::Incr(a) => Some(*state[a].insert(state[a].unwrap_or(0) + 1)),
            Self::MGet => return *state,
            Self::Del(a, b) => {
                Some([a, b].iter().filter_map(|&at| state[at].take()).count() as i64)
            }
            Self::Rename(a, b) => state[a].take().map(|value| state[b] = Some(value)).map(|()| 1),
            Self::Set(a, value) => return Self::MSet(a, a, value).on_model(state),
            Self::MSet(a, b, value) => {
                (state[a], state[b]) = (Some(value), Some(value));
                None
            }
            Self::Swap(a, b) => {
                (state[a], state[b]) = (state[b].or(Some(0)), state[a].or(Some(0)));
                None
            }
        };
        [answer, None, None]
    }
}

/// Whether the calls from `done` on have an order that keeps real time and gives their answers.
fn has_order(
    threads: &[Vec<Call>],
    done: [usize; THREADS],
    state: State,
    tried: &mut HashSet<([usize; THREADS], State)>,
) -> bool {
    let next =
        || (0..THREADS).filter_map(|thread| Some((thread, threads[thread].get(done[thread])?)));
    let Some(first_end) = next().map(|(_, call)| call.end).min() else { return true };
    tried.insert((done, state))
        && next().filter(|(_, call)| call.start < first_end).any(|(thread, call)| {
            let (mut state, mut done) = (state, done);
            done[thread] += 1;
            call.op.on_model(&mut state) == call.answer && has_order(threads, done, state, tried)
        })
}

fn is_linearizable(threads: &[Vec<Call>]) -> bool {
    has_order(threads, [0; THREADS], State::default(), &mut HashSet::new())
}

#[test]
fn concurrent_histories_are_linearizable() {
    const ROUNDS: usize = 900;
    let (store, time, barrier) =
        (Store::builder().shards(4).open().unwrap(), AtomicUsize::new(0), Barrier::new(THREADS));
    assert!(KEYS.iter().any(|key| store.shard_of(key) != store.shard_of(KEYS[0])));
    let record = |thread: usize| {
        let mut rng = SmallRng::seed_from_u64(thread as u64);
        let round = |round: usize| {
            barrier.wait();
            if thread == 0 {
                // Some rounds start with the locks biased to readers, or to this thread.
                for key in KEYS.iter().cycle().take(if round % 10 < 2 { 7000 } else { 3 }) {
                    if round.is_multiple_of(10) { _ = store.get(key) } else { _ = store.del(key) }
                }
                KEYS.iter()
                    .filter(|key| store.exists(key).unwrap())
                    .for_each(|key| _ = store.del(key));
            }
            barrier.wait();
            let call = |_| {
                let (op, start) = (Op::random(&mut rng), time.fetch_add(1, SeqCst));
                Call {
                    op,
                    answer: op.on_store(&store).unwrap(),
                    start,
                    end: time.fetch_add(1, SeqCst),
                }
            };
            (0..CALLS).map(call).collect::<Vec<_>>()
        };
        (0..ROUNDS).map(round).collect::<Vec<_>>().into_iter()
    };
    let mut threads = std::thread::scope(|scope| {
        std::array::from_fn::<_, THREADS, _>(|thread| scope.spawn(move || record(thread)))
            .map(|it| it.join().unwrap())
    });
    for _ in 0..ROUNDS {
        let history = threads.each_mut().map(|rounds| rounds.next().unwrap());
        assert!(is_linearizable(&history), "{history:#?}");
    }
}

#[test]
fn the_checker_refuses_a_stale_read() {
    let set = Call { op: Op::Set(0, 5), answer: [None; 3], start: 0, end: 2 };
    let get = |start| Call { op: Op::Get(0), answer: [None; 3], start, end: 4 };
    let mut history = [vec![set], vec![get(1)], vec![]];
    assert!(is_linearizable(&history));
    history[1] = vec![get(3)];
    assert!(!is_linearizable(&history));
}

#[test]
fn no_update_is_lost_as_a_shard_passes_between_threads() {
    let store = Store::builder().shards(1).open().unwrap();
    std::thread::scope(|scope| {
        // More threads than there are seats, each long enough alone to own the shard.
        for _ in 0..140 {
            scope.spawn(|| {
                for step in 0..1500 {
                    store.incr("count").unwrap();
                    store.set("sized", vec![step as u8; step % 200 + 1]).unwrap();
                    let is_whole = |bytes: &[u8]| bytes.iter().all(|&byte| byte == bytes[0]);
                    assert_eq!(store.get_with("sized", is_whole), Ok(Some(true)));
                }
            });
        }
    });
    assert_eq!(store.get_as("count"), Ok(Some(140 * 1500)));
}
