//! Streams.

mod entries;
mod groups;
mod info;
mod parse;
mod pending;
mod read;
mod replies;

use shardis_commands::cmd;

use super::needs_subcommand;
use crate::context::{DataCommand, spec};
use crate::spec::*;

const SECOND_KEY: Keys = keys(2, 2);

pub(super) static SPECS: &[DataCommand] = &[
    spec("xadd", -5, GROWS, KEY, entries::add),
    spec("xlen", 2, READS, KEY, |cx, a| cx.answer(cmd::xlen(a[1]))),
    spec("xrange", -4, READS, KEY, |cx, a| entries::range(cx, a, false)),
    spec("xrevrange", -4, READS, KEY, |cx, a| entries::range(cx, a, true)),
    spec("xdel", -3, WRITES, KEY, entries::delete),
    spec("xdelex", -5, WRITES, KEY, entries::delete_with_references),
    spec("xtrim", -4, WRITES, KEY, entries::trim),
    spec("xsetid", -3, GROWS, KEY, entries::set_id),
    spec("xcfgset", -2, WRITES, KEY, entries::configure),
    spec("xidmprecord", 5, GROWS, KEY, entries::record_name),
    spec("xread", -4, READS | BLOCKS, Keys::Streams, read::read),
    spec("xreadgroup", -7, WRITES | BLOCKS, Keys::Streams, read::read_group),
    spec("xgroup", -2, 0, NO_KEY, needs_subcommand),
    spec("xgroup|create", -5, GROWS, SECOND_KEY, groups::create),
    spec("xgroup|setid", -5, WRITES, SECOND_KEY, groups::set_id),
    spec("xgroup|destroy", 4, WRITES, SECOND_KEY, |cx, a| {
        cx.answer(cmd::xgroup_destroy(a[2], a[3]))
    }),
    spec("xgroup|createconsumer", 5, GROWS, SECOND_KEY, |cx, a| {
        cx.answer(cmd::xgroup_createconsumer(a[2], a[3], a[4]))
    }),
    spec("xgroup|delconsumer", 5, WRITES, SECOND_KEY, |cx, a| {
        cx.answer(cmd::xgroup_delconsumer(a[2], a[3], a[4]))
    }),
    spec("xack", -4, WRITES, KEY, pending::acknowledge),
    spec("xackdel", -6, WRITES, KEY, pending::acknowledge_and_delete),
    spec("xnack", -7, WRITES, KEY, pending::release),
    spec("xclaim", -6, WRITES, KEY, pending::claim),
    spec("xautoclaim", -6, WRITES, KEY, pending::auto_claim),
    spec("xpending", -3, READS, KEY, pending::list),
    spec("xinfo", -2, 0, NO_KEY, needs_subcommand),
    spec("xinfo|stream", -3, READS, SECOND_KEY, info::stream),
    spec("xinfo|groups", 3, READS, SECOND_KEY, |cx, a| cx.answer(cmd::xinfo_groups(a[2]))),
    spec("xinfo|consumers", 4, READS, SECOND_KEY, |cx, a| {
        cx.answer(cmd::xinfo_consumers(a[2], a[3]))
    }),
];
