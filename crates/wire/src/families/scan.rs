//! `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN`.

use shardis_commands::{Page, ScanOptions, cmd};
use shardis_keyspace::{Kind, Value};
use shardis_resp::{DoubleText, Writer};

use crate::args::{Args, Options, int, is};
use crate::context::Context;
use crate::failure::{Outcome, SYNTAX, printed};

struct Given<'a> {
    options: ScanOptions<'a>,
    is_unknown_type: bool,
    no_values: bool,
}

fn cursor(arg: &[u8]) -> Outcome<u64> {
    let text = str::from_utf8(printed(arg, usize::MAX)).ok().map(|text| text.trim_ascii_start());
    text.and_then(|text| if text == "-0" { Some(0) } else { text.parse().ok() })
        .ok_or("ERR invalid cursor".into())
}

/// Reads a scan's options. `scanned` is the type of the collection, or `None` for a scan of keys.
fn parse(args: Args<'_>, scanned: Option<Kind>) -> Outcome<Given<'_>> {
    let options = ScanOptions::new().count(10);
    let mut given = Given { options, is_unknown_type: false, no_values: false };
    let mut words = Options(args);
    while let Some(word) = words.next_keyword() {
        match (&*word, scanned) {
            (b"count", _) => {
                let count = usize::try_from(int(words.value()?)?).ok();
                given.options.count = count.filter(|&count| count > 0).ok_or(SYNTAX)?;
            }
            (b"match", _) => given.options.pattern = words.value()?,
            (b"type", None) => {
                let name = words.value()?;
                given.options.kind = Kind::ALL.into_iter().find(|kind| is(name, kind.name()));
                given.is_unknown_type = given.options.kind.is_none();
            }
            (b"novalues", Some(Kind::Hash)) => given.no_values = true,
            (b"novalues", _) => return Err("ERR NOVALUES option can only be used in HSCAN".into()),
            _ => return Err(SYNTAX),
        }
    }
    Ok(given)
}

fn write_page<T>(
    out: &mut Writer,
    page: Page<T>,
    width: usize,
    write: impl Fn(&mut Writer, T),
) -> Outcome {
    out.array(2);
    out.bulk_int(page.cursor);
    out.array(page.items.len() * width);
    page.items.into_iter().for_each(|item| write(out, item));
    Ok(())
}

fn name(out: &mut Writer, name: Value) {
    out.bulk(&name);
}

pub(super) fn keys(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let cursor = cursor(a[1])?;
    let given = parse(&a[2..], None)?;
    let mut page = cx.run(cmd::scan_page(cursor, given.options))?;
    if given.is_unknown_type {
        page.items.clear();
    }
    write_page(cx.out, page, 1, name)
}

pub(super) fn collection(cx: &mut Context<'_, '_>, a: Args<'_>, kind: Kind) -> Outcome {
    let key = a[1];
    let cursor = cursor(a[2])?;
    let Given { options, no_values, .. } = match (parse(&a[3..], Some(kind)), kind) {
        (Ok(given), _) => given,
        (Err(failure), _) if cx.run(cmd::key_type(key))? == Some(kind) => return Err(failure),
        _ => parse(&[], None)?,
    };
    match kind {
        Kind::Hash => {
            let page = cx.run(cmd::hscan_page(key, cursor, options))?;
            write_page(cx.out, page, 2 - usize::from(no_values), |out, (field, value)| {
                name(out, field);
                if !no_values {
                    name(out, value);
                }
            })
        }
        Kind::ZSet => {
            let page = cx.run(cmd::zscan_page(key, cursor, options))?;
            write_page(cx.out, page, 2, |out, (member, score)| {
                out.bulk(&member);
                out.bulk(DoubleText::new(score).as_bytes());
            })
        }
        _ => {
            let page = cx.run(cmd::sscan_page(key, cursor, options))?;
            write_page(cx.out, page, 1, name)
        }
    }
}
