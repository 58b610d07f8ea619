//! A store keeps its promises whatever the process around it does.

#![cfg(target_os = "linux")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use shardis::{Error, EventKind, Fsync, Remote, Store, prelude::*};
use shardis_tests::contents::Contents;
use shardis_tests::sim_fs::SimFs;
use shardis_tests::typed::{self, FUSE};
use shardis_tests::{eventually, in_own_process, miscounts, setting};

const SOON: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3600);

fn open(fs: &SimFs) -> Store {
    Store::builder()
        .shards(2)
        .file_system(fs.clone())
        .persist("/data", Fsync::EverySecond)
        .open()
        .unwrap()
}

fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

struct OnWake<F>(F);

impl<F: Fn() + Send + Sync + 'static> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(on_wake)).into()
}

/// Makes a system call fail from now on, in every thread of this process.
fn forbid(call: libc::c_long, error: libc::c_int) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, call as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | error as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter), 0);
    }
}

/// Runs `body` in a child of `fork`, and waits for it to succeed.
fn in_child(body: impl FnOnce()) {
    // SAFETY: the child runs only `body`, in a process that has no other test.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// For a long run, set `CALLS`.
#[test]
fn a_panic_at_any_use_of_an_argument_leaves_the_log_and_memory_the_same() {
    let (fs, mut panics) = (SimFs::new(0), 0);
    let store = open(&fs);
    for seed in 0..setting("CALLS", 2500) as u64 {
        let mut before = Contents::of(&store);
        for fuse in 0.. {
            FUSE.set(fuse);
            let outcome = catch_unwind(AssertUnwindSafe(|| typed::call(&store, seed)));
            FUSE.set(usize::MAX);
            if outcome.is_ok() {
                break;
            }
            panics += 1;
            let after = Contents::of(&store);
            if after != before {
                after.assert_same(&Contents::of(&open(&fs.after_kill())));
                before = after;
            }
        }
    }
    assert!(panics > 2500 && miscounts(&store).is_empty(), "{panics}");
    Contents::of(&store).assert_same(&Contents::of(&open(&fs.after_kill())));
}

#[test]
fn without_a_thread_writers_reclaim_what_has_expired() {
    in_own_process(|| {
        forbid(libc::SYS_clone3, libc::ENOSYS);
        forbid(libc::SYS_clone, libc::EAGAIN);
        assert!(std::thread::Builder::new().spawn(|| ()).is_err());
        let store = Store::new();
        (0..100).for_each(|id| store.set_ex(format!("key{id}"), 1, SOON).unwrap());
        eventually("they are reclaimed", || {
            store.set_ex("lasting", 1, HOUR).unwrap();
            store.stats().unwrap().keys == 1
        });
        assert_eq!(pollster::block_on(store.blpop_async(&["list"], SOON)), Ok(None));
        let refused =
            Store::builder().file_system(SimFs::new(0)).persist("/data", Fsync::Always).open();
        assert!(matches!(refused, Err(Error::File(_))));
    });
}

#[test]
fn expiry_goes_on_after_a_timers_waker_has_panicked() {
    static WAS_WOKEN: AtomicBool = AtomicBool::new(false);
    let store = Store::new();
    let mut pop = store.blpop_async(&["list"], Duration::from_millis(500));
    let failing = waker(|| {
        WAS_WOKEN.store(true, Relaxed);
        panic!("in a waker");
    });
    assert!(poll(&mut pop, &failing).is_pending());
    eventually("the timer fires", || WAS_WOKEN.load(Relaxed));
    store.set_ex("key", 1, SOON).unwrap();
    eventually("the key is reclaimed", || store.stats().unwrap().keys == 0);
}

#[test]
fn a_child_of_fork_is_refused_harms_no_file_and_opens_stores_of_its_own() {
    in_own_process(|| {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::builder().persist(&dir, Fsync::Always).open();
        let (mut stores, server) =
            (Some((open().unwrap(), Store::new())), Store::new().serve("127.0.0.1:0").unwrap());
        let remote = Remote::connect(&format!("redis://{}", server.address())).unwrap();
        stores.as_ref().unwrap().0.set_ex("before", 1, HOUR).unwrap();
        assert_eq!(pollster::block_on(remote.to_async().get("key")), Ok(None));
        in_child(|| {
            assert_eq!(pollster::block_on(remote.to_async().get("key")), Err(Error::Forked));
            let (kept, cached) = stores.take().unwrap();
            let outcomes = [
                kept.set("child", 1),
                kept.sync(),
                kept.rewrite_log(),
                kept.log_status().map(drop),
            ];
            assert!(outcomes.iter().all(|outcome| *outcome == Err(Error::Forked)), "{outcomes:?}");
            assert_eq!(
                (cached.get("key"), remote.get("key")),
                (Err(Error::Forked), Err(Error::Forked))
            );
            drop((kept, cached));
            assert!(open().is_err(), "the parent still has the folder");
            let own = Store::new();
            own.set_ex("key", 1, SOON).unwrap();
            eventually("the key is reclaimed", || own.stats().unwrap().keys == 0);
        });
        let (kept, _) = stores.unwrap();
        (0..100).for_each(|id| kept.set(format!("key{id}"), id).unwrap());
        drop(kept);
        let reopened = open().unwrap();
        assert_eq!((reopened.dbsize(), reopened.log_status().unwrap().torn_tail), (Ok(101), None));
        assert_eq!(remote.dbsize(), Ok(0));
    });
}

#[test]
fn a_thread_locals_destructor_may_call_random_commands() {
    struct Last(Store);
    impl Drop for Last {
        fn drop(&mut self) {
            self.0.spop("set").and(self.0.srandmember("set")).and(self.0.randomkey()).unwrap();
            Store::new().set("key", 1).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<Last>> = const { std::cell::Cell::new(None) });
    in_own_process(|| {
        let store = Store::new();
        store.sadd_many("set", &[1, 2, 3]).unwrap();
        let lent = store.clone();
        let thread = std::thread::spawn(move || {
            LAST.set(Some(Last(lent.clone())));
            lent.spop("set").unwrap();
        });
        thread.join().unwrap();
        assert_eq!(store.scard("set"), Ok(1));
    });
}

#[test]
fn a_value_that_is_lent_stays_whole_while_its_reader_exits() {
    static LENT: std::sync::OnceLock<(Store, usize)> = std::sync::OnceLock::new();
    /// It runs inside the closure, after the thread's locals have been dropped.
    extern "C" fn overwrite_from_new_threads() {
        let (store, address) = LENT.get().unwrap();
        let writer = std::thread::spawn(|| store.get("other").and(store.set("key", [2u8; 100])));
        std::thread::sleep(Duration::from_millis(300));
        // SAFETY: the closure that was lent these bytes has not returned.
        let first = unsafe { std::ptr::with_exposed_provenance::<u8>(*address).read_volatile() };
        // SAFETY: it only ends the process.
        unsafe { libc::_exit((writer.is_finished() || first != 1).into()) };
    }
    in_own_process(|| {
        let store = Store::builder().shards(1).open().unwrap();
        store.set("key", [1u8; 100]).unwrap();
        (0..100_000).for_each(|_| _ = store.get("key"));
        let _ = store.get_with("key", |bytes| {
            LENT.set((store.clone(), bytes.as_ptr().expose_provenance())).unwrap();
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(overwrite_from_new_threads) };
            std::process::exit(1)
        });
    });
}

#[test]
fn a_store_goes_on_when_membarrier_is_forbidden_later() {
    in_own_process(|| {
        let store = Store::builder().shards(1).open().unwrap();
        (0..100_000).for_each(|_| _ = store.incr("count"));
        forbid(libc::SYS_membarrier, libc::EPERM);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..20_000).for_each(|_| _ = store.incr("count")));
            }
        });
        assert_eq!(store.get_as("count"), Ok(Some(140_000)));
    });
}

#[test]
fn a_writer_delivers_only_its_own_events() {
    let (store, wakes) = (Store::new(), Arc::new(AtomicUsize::new(0)));
    let mut events = store.events(&[EventKind::Changed]).unwrap();
    let (writer, counted, (go, gone)) =
        (std::thread::current().id(), wakes.clone(), std::sync::mpsc::sync_channel(0));
    let other = store.clone();
    let (done, has_written) = std::sync::mpsc::sync_channel(0);
    let has_written = std::sync::Mutex::new(has_written);
    std::thread::spawn(move || {
        for () in gone {
            (0..1000).for_each(|id| other.set(format!("other{id}"), 1).unwrap());
            done.send(events_seen(&mut events)).unwrap();
        }
    });
    let mut first = store.events(&[EventKind::Changed]).unwrap();
    let blocking = waker(move || {
        assert_eq!(std::thread::current().id(), writer);
        go.send(()).unwrap();
        counted.store(has_written.lock().unwrap().recv().unwrap(), Relaxed);
    });
    assert!(poll(&mut Box::pin(first.recv_async()), &blocking).is_pending());
    store.set("mine", 1).unwrap();
    // The other writer's events had arrived while this one was still inside its call.
    assert_eq!(wakes.load(Relaxed), 1001);
}

fn events_seen(events: &mut shardis::Events) -> usize {
    std::iter::from_fn(|| events.try_recv().unwrap()).count()
}

#[test]
fn futures_that_were_left_aside_keep_no_element_from_a_waiter() {
    let store = Store::new();
    let mut idle: Vec<_> = (0..1000).map(|_| store.blpop_async(&["list"], None)).collect();
    idle.iter_mut().for_each(|future| assert!(poll(future, Waker::noop()).is_pending()));
    store.rpush("list", "job").unwrap();
    assert_eq!(store.blpop(&["list"], Duration::from_secs(60)).unwrap().unwrap().1, "job");
    // One that is taken up again is still served.
    assert!(poll(&mut idle[7], Waker::noop()).is_pending());
    store.rpush("list", "next").unwrap();
    assert_eq!(pollster::block_on(&mut idle[7]).unwrap().unwrap().1, "next");
}

#[test]
fn many_futures_on_one_key_each_get_one_element() {
    let store = Store::new();
    let mut waiting: Vec<_> = (0..40_000).map(|_| store.blpop_async(&["list"], None)).collect();
    waiting.iter_mut().for_each(|future| assert!(poll(future, Waker::noop()).is_pending()));
    store.rpush_many("list", &Vec::from_iter(0..40_000)).unwrap();
    for (id, future) in waiting.into_iter().enumerate() {
        assert_eq!(pollster::block_on(future).unwrap().unwrap().1, *id.to_string());
    }
}

#[test]
fn idle_stores_share_one_thread_that_sleeps() {
    let wakes_by_thread = || {
        let statuses = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let statuses =
            statuses.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
        let ours = statuses.filter(|status| status.starts_with("Name:\tshardis"));
        ours.map(|it| it.lines().find(|line| line.starts_with("voluntary")).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    in_own_process(|| {
        let new = |id| if id % 20 == 0 { open(&SimFs::new(0)) } else { Store::new() };
        let stores: Vec<_> = (0..1000).map(new).collect();
        stores.iter().for_each(|store| store.set_ex("key", 1, HOUR).unwrap());
        eventually("one thread sleeps through a second", || {
            let before = wakes_by_thread();
            std::thread::sleep(Duration::from_secs(1));
            before.len() == 1 && wakes_by_thread() == before
        });
    });
}

#[test]
fn a_store_with_no_limit_gives_its_memory_back_soon() {
    in_own_process(|| {
        let store = Store::new();
        (0..100).for_each(|id| store.set(format!("key{id}"), [1u8; 100_000]).unwrap());
        assert!(shardis::mapped_bytes() > 10_000_000);
        store.flushall().unwrap();
        eventually("the heap is trimmed", || shardis::mapped_bytes() < 1 << 20);
    });
}
