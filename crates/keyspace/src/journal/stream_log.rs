//! Encodes a change to a stream as a command that Redis can replay.

use shardis_stream::{Change, GroupPosition, Marks, Pending, References};
use smallvec::SmallVec;

use super::effects::Arg::{self, Bytes, Id, Int};

/// The name and the arguments of the command that makes `change` to the stream at `key`.
pub fn stream_command<'a>(
    key: &'a [u8],
    change: Change<'a>,
) -> (&'static str, SmallVec<Arg<'a>, 12>) {
    let (key, word) = (Bytes(key), |word: &'static str| Bytes(word.as_bytes()));
    let position = |verb, group, GroupPosition { last_id, entries_read }| {
        let read = Int(entries_read.map_or(-1, |it| it as i64));
        SmallVec::from([word(verb), key, Bytes(group), Id(last_id), word("ENTRIESREAD"), read])
    };
    match change {
        Change::Added { id, fields } => {
            let fields = fields.iter().flat_map(|&(name, value)| [Bytes(name), Bytes(value)]);
            ("XADD", [key, Id(id)].into_iter().chain(fields).collect())
        }
        Change::Deleted(id) => ("XDEL", SmallVec::from([key, Id(id)])),
        Change::Trimmed { last, references } => {
            let mut args = match last.next() {
                Some(first_kept) => SmallVec::from([key, word("MINID"), Id(first_kept)]),
                None => SmallVec::from([key, word("MAXLEN"), Int(0)]),
            };
            args.extend(references_word(references).map(word));
            ("XTRIM", args)
        }
        Change::Marked(Marks { last_id, entries_added, max_deleted_id }) => {
            let added = Int(entries_added as i64);
            (
                "XSETID",
                SmallVec::from([
                    key,
                    Id(last_id),
                    word("ENTRIESADDED"),
                    added,
                    word("MAXDELETEDID"),
                    Id(max_deleted_id),
                ]),
            )
        }
        Change::GroupCreated { group, position: at } => {
            let mut args: SmallVec<_, _> = position("CREATE", group, at);
            args.push(word("MKSTREAM"));
            ("XGROUP", args)
        }
        Change::GroupMoved { group, position: at } => ("XGROUP", position("SETID", group, at)),
        Change::GroupDestroyed { group } => {
            ("XGROUP", SmallVec::from([word("DESTROY"), key, Bytes(group)]))
        }
        Change::ConsumerCreated { group, consumer } => {
            ("XGROUP", SmallVec::from([word("CREATECONSUMER"), key, Bytes(group), Bytes(consumer)]))
        }
        Change::ConsumerDeleted { group, consumer } => {
            ("XGROUP", SmallVec::from([word("DELCONSUMER"), key, Bytes(group), Bytes(consumer)]))
        }
        Change::Pending { group, pending: Pending { id, consumer, delivered_ms, deliveries } } => {
            let (name, mut args): (_, SmallVec<_, _>) = match consumer {
                Some(consumer) => {
                    let time = Int(delivered_ms as i64);
                    (
                        "XCLAIM",
                        SmallVec::from([
                            key,
                            Bytes(group),
                            Bytes(consumer),
                            Int(0),
                            Id(id),
                            word("TIME"),
                            time,
                            word("JUSTID"),
                        ]),
                    )
                }
                None => (
                    "XNACK",
                    SmallVec::from([key, Bytes(group), word("FAIL"), word("IDS"), Int(1), Id(id)]),
                ),
            };
            args.extend([word("RETRYCOUNT"), Int(deliveries as i64), word("FORCE")]);
            (name, args)
        }
        Change::Acknowledged { group, id } => ("XACK", SmallVec::from([key, Bytes(group), Id(id)])),
        Change::Named { producer, name, id } => {
            ("XIDMPRECORD", SmallVec::from([key, Bytes(producer), Bytes(name), Id(id)]))
        }
        Change::Retained(retention) => {
            let [seconds, names] = [retention.seconds, retention.names].map(|it| Int(it as i64));
            (
                "XCFGSET",
                SmallVec::from([key, word("IDMP-DURATION"), seconds, word("IDMP-MAXSIZE"), names]),
            )
        }
    }
}

/// The command option for `references`. The default is left out, so that servers without these
/// options still accept the command.
pub fn references_word(references: References) -> Option<&'static str> {
    match references {
        References::Keep => None,
        References::Delete => Some("DELREF"),
        References::Respect => Some("ACKED"),
    }
}
