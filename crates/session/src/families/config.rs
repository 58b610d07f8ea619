//! CONFIG GET and CONFIG SET.

use std::sync::atomic::Ordering::Relaxed;

use shardis_aof::Fsync;
use shardis_keyspace::{Bound, Eviction, MIN_MEMORY_LIMIT, Notifications, Pattern, Thresholds};
use shardis_resp::parse_i64;
use shardis_wire::answer::write_map;
use shardis_wire::args::{Args, choice, is};
use shardis_wire::failure::{Failure, Outcome, SYNTAX};
use shardis_wire::spec::*;

use super::{help, needs_subcommand};
use crate::context::{Command, Context, spec};
use crate::settings::Remembered;

pub(super) static SPECS: &[Command] = &[
    spec("config", -2, 0, NO_KEY, needs_subcommand),
    spec("config|get", -3, NOT_IN_SCRIPT, NO_KEY, get),
    spec("config|set", -4, ANY_KEY | NOT_IN_SCRIPT, NO_KEY, set),
    spec("config|resetstat", 2, NOT_IN_SCRIPT, NO_KEY, |cx, _| {
        cx.client.tallies.0.clear();
        cx.host.reset_tallies();
        cx.reply(())
    }),
    spec("config|help", 2, 0, NO_KEY, help),
];

/// The LRU and LFU names select the same eviction policy, which weighs both recency and frequency.
const POLICIES: &[(&str, Eviction)] = &[
    ("noeviction", Eviction::Never),
    ("allkeys-lru", Eviction::AllKeys),
    ("allkeys-lfu", Eviction::AllKeys),
    ("volatile-lru", Eviction::WithTtl),
    ("volatile-lfu", Eviction::WithTtl),
];

/// Reads a `maxmemory-policy`. The error lists the valid names.
pub fn parse_policy(name: &[u8]) -> Result<Eviction, String> {
    let names = || POLICIES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    choice(name, POLICIES)
        .map_err(|_| format!("argument(s) must be one of the following: {}", names()))
}

#[derive(Clone)]
pub(super) struct Settings {
    thresholds: Thresholds,
    pub max_memory: usize,
    remembered: Remembered,
    fsync: Option<Fsync>,
    notifications: Notifications,
    busy_after_ms: usize,
    slow_micros: i64,
    slow_log_len: usize,
}

#[derive(Clone, Copy)]
enum Setting {
    Count(fn(&mut Settings) -> &mut usize),
    Bytes(fn(&mut Settings) -> &mut usize),
    ListSize,
    SlowMicros,
    Notifications,
    Policy,
    Sanitize,
    Fixed(fn(&Settings) -> &'static str),
    /// A path, which no client may see or change.
    Protected,
}

/// Each setting, with its name and any alias.
const SETTINGS: &[(&[&str], Setting)] = &[
    (&["maxmemory"], Setting::Bytes(|it| &mut it.max_memory)),
    (&["maxmemory-policy"], Setting::Policy),
    (
        &["hash-max-listpack-entries", "hash-max-ziplist-entries"],
        Setting::Count(|it| &mut it.thresholds.hash.max_listpack_entries),
    ),
    (
        &["hash-max-listpack-value", "hash-max-ziplist-value"],
        Setting::Bytes(|it| &mut it.thresholds.hash.max_listpack_value),
    ),
    (
        &["zset-max-listpack-entries", "zset-max-ziplist-entries"],
        Setting::Count(|it| &mut it.thresholds.zset.max_listpack_entries),
    ),
    (
        &["zset-max-listpack-value", "zset-max-ziplist-value"],
        Setting::Bytes(|it| &mut it.thresholds.zset.max_listpack_value),
    ),
    (&["set-max-intset-entries"], Setting::Count(|it| &mut it.thresholds.set.max_intset_entries)),
    (
        &["set-max-listpack-entries"],
        Setting::Count(|it| &mut it.thresholds.set.max_listpack_entries),
    ),
    (&["set-max-listpack-value"], Setting::Count(|it| &mut it.thresholds.set.max_listpack_value)),
    (&["list-max-listpack-size", "list-max-ziplist-size"], Setting::ListSize),
    (
        &["stream-node-max-entries"],
        Setting::Count(|it| &mut it.thresholds.stream.max_block_entries),
    ),
    (&["stream-node-max-bytes"], Setting::Bytes(|it| &mut it.thresholds.stream.max_block_bytes)),
    (
        &["hll-sparse-max-bytes"],
        Setting::Bytes(|it| &mut it.thresholds.hyperloglog.max_sparse_bytes),
    ),
    (&["notify-keyspace-events"], Setting::Notifications),
    (&["busy-reply-threshold", "lua-time-limit"], Setting::Count(|it| &mut it.busy_after_ms)),
    (&["slowlog-log-slower-than"], Setting::SlowMicros),
    (&["slowlog-max-len"], Setting::Count(|it| &mut it.slow_log_len)),
    (&["list-compress-depth"], Setting::Count(|it| &mut it.remembered.compress_depth)),
    (&["proto-max-bulk-len"], Setting::Bytes(|it| &mut it.remembered.max_bulk_len)),
    (&["sanitize-dump-payload"], Setting::Sanitize),
    (&["databases"], Setting::Fixed(|_| "16")),
    (&["appendonly"], Setting::Fixed(|it| if it.fsync.is_some() { "yes" } else { "no" })),
    (
        &["appendfsync"],
        Setting::Fixed(|it| if it.fsync == Some(Fsync::Always) { "always" } else { "everysec" }),
    ),
    (&["save"], Setting::Fixed(|_| "")),
    (&["dir"], Setting::Protected),
    (&["dbfilename"], Setting::Protected),
];

impl Settings {
    pub fn current(cx: &Context<'_, '_>) -> Outcome<Self> {
        let bound = cx.client.new_max_memory.map_or_else(|| cx.access.max_memory(), Ok)?;
        let mut remembered = cx.host.settings.lock().clone();
        // The application may have set another policy through the typed API.
        if let Some(bound) =
            bound.filter(|it| parse_policy(remembered.policy.as_bytes()) != Ok(it.eviction))
        {
            remembered.policy =
                POLICIES.iter().find(|(_, it)| *it == bound.eviction).map_or("", |it| it.0);
        }
        Ok(Self {
            thresholds: cx.access.thresholds()?,
            max_memory: bound.map_or(0, |it| it.limit),
            remembered,
            fsync: cx.host.folder.as_ref().map(|folder| folder.fsync()),
            notifications: cx.access.notifications(),
            busy_after_ms: cx.host.script_state.busy_after_ms.load(Relaxed) as usize,
            slow_micros: cx.host.slow_log.threshold.load(Relaxed),
            slow_log_len: cx.host.slow_log.state.lock().max_len,
        })
    }

    pub fn policy(&self) -> &'static str {
        self.remembered.policy
    }

    fn get(&mut self, setting: Setting) -> Option<String> {
        Some(match setting {
            Setting::Count(field) | Setting::Bytes(field) => field(self).to_string(),
            Setting::ListSize => self.thresholds.list.max_listpack_size.to_string(),
            Setting::SlowMicros => self.slow_micros.to_string(),
            Setting::Notifications => self.notifications.to_string(),
            Setting::Policy => self.remembered.policy.into(),
            Setting::Sanitize => self.remembered.sanitize_payload.into(),
            Setting::Fixed(value) => value(self).into(),
            Setting::Protected => return None,
        })
    }

    fn set(&mut self, setting: Setting, value: &[u8]) -> Result<(), String> {
        let number = |least: i64, most: i64| {
            let number = parse_i64(value).ok_or("argument couldn't be parsed into an integer")?;
            if (least..=most).contains(&number) {
                Ok(number)
            } else {
                Err(format!("argument must be between {least} and {most} inclusive"))
            }
        };
        match setting {
            Setting::Count(field) => *field(self) = number(0, i64::MAX)? as usize,
            Setting::Bytes(field) => {
                *field(self) = parse_memory(value).ok_or("argument must be a memory value")?
            }
            Setting::ListSize => {
                self.thresholds.list.max_listpack_size = number(i32::MIN.into(), i32::MAX.into())?
            }
            Setting::SlowMicros => self.slow_micros = number(-1, i64::MAX)?,
            Setting::Notifications => {
                let classes = str::from_utf8(value).ok().and_then(|letters| letters.parse().ok());
                self.notifications = classes
                    .ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")?;
            }
            Setting::Policy => {
                parse_policy(value)?;
                self.remembered.policy =
                    POLICIES.iter().find(|(name, _)| is(value, name)).map_or("", |it| it.0);
            }
            Setting::Sanitize => {
                let word = ["no", "yes", "clients"].into_iter().find(|word| is(value, word));
                self.remembered.sanitize_payload =
                    word.ok_or("argument(s) must be one of the following: no, yes, clients")?;
            }
            Setting::Fixed(fixed) if is(value, fixed(self)) => {}
            Setting::Fixed(_) => return Err("can't set immutable config".into()),
            Setting::Protected => return Err("can't set protected config".into()),
        }
        match self.max_memory {
            1..MIN_MEMORY_LIMIT => {
                Err(format!("argument must be 0 or at least {MIN_MEMORY_LIMIT}"))
            }
            _ => Ok(()),
        }
    }
}

fn get(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let patterns: Vec<_> = a[2..].iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
    let is_wanted =
        |name: &str| patterns.iter().any(|it| Pattern(it).matches(name.as_bytes()) == Ok(true));
    let mut settings = Settings::current(cx)?;
    let mut found = Vec::new();
    for &(names, setting) in SETTINGS {
        found.extend(
            names
                .iter()
                .filter(|name| is_wanted(name))
                .filter_map(|&name| Some((name, settings.get(setting)?))),
        );
    }
    cx.reply_with(|out| write_map(out, found))
}

fn set(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let (pairs, []) = a[2..].as_chunks() else { return Err(SYNTAX) };
    let old = Settings::current(cx)?;
    let mut new = old.clone();
    let mut seen = Vec::new();
    for &[name, value] in pairs {
        let at = SETTINGS.iter().position(|(names, _)| names.iter().any(|known| is(name, known)));
        let unknown = || {
            Failure::about(
                "ERR Unknown option or number of arguments for CONFIG SET - '",
                name,
                "'",
            )
        };
        let at = at.ok_or_else(unknown)?;
        let outcome = if seen.contains(&at) {
            Err("duplicate parameter".into())
        } else {
            new.set(SETTINGS[at].1, value)
        };
        outcome.map_err(|why| {
            Failure::about(
                "ERR CONFIG SET failed (possibly related to argument '",
                name,
                &format!("') - {why}"),
            )
        })?;
        seen.push(at);
    }
    if new.thresholds != old.thresholds {
        cx.access.change_thresholds(|thresholds| *thresholds = new.thresholds)?;
    }
    if (new.max_memory, new.policy()) != (old.max_memory, old.policy()) {
        let eviction = parse_policy(new.policy().as_bytes())?;
        cx.client.new_max_memory =
            Some((new.max_memory > 0).then_some(Bound { limit: new.max_memory, eviction }));
    }
    if new.notifications != old.notifications {
        cx.access.set_notifications(new.notifications, cx.host.broker.publisher())?;
    }
    cx.host.script_state.busy_after_ms.store(new.busy_after_ms as u64, Relaxed);
    cx.host.slow_log.threshold.store(new.slow_micros, Relaxed);
    cx.host.slow_log.state.lock().max_len = new.slow_log_len;
    *cx.host.settings.lock() = new.remembered;
    cx.reply(())
}

/// Reads a size as Redis's settings do: `64mb` is 64 × 2²⁰ bytes, and `64m` is 64 million.
pub fn parse_memory(text: &[u8]) -> Option<usize> {
    let (digits, unit) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let units = [("", 1), ("b", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000)];
    let binary = [("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30)];
    let unit = choice(unit, &units).or_else(|_| choice(unit, &binary)).ok()?;
    str::from_utf8(digits).ok()?.parse::<usize>().ok()?.checked_mul(unit)
}
