//! HyperLogLog counters.

use shardis_commands::cmd;

use crate::context::{DataCommand, spec};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("pfadd", -2, GROWS, KEY, |cx, a| cx.answer(cmd::pfadd_many(a[1], &a[2..]))),
    spec("pfcount", -2, READS | MAY_WRITE, ALL_KEYS, |cx, a| cx.answer(cmd::pfcount_many(&a[1..]))),
    spec("pfmerge", -2, GROWS, ALL_KEYS, |cx, a| cx.answer(cmd::pfmerge(a[1], &a[2..]))),
];
