//! Turns a session's replies, which are whole and well formed, into the values of redis-rs.
//!
//! The parser of redis-rs takes longer than most commands do, so it is used only for the rare
//! forms. Some of their values cannot be constructed in any other way.

use redis::{RedisResult, Value};

/// Parses the first reply in `replies`, and advances past it.
pub(super) fn take_value(replies: &mut &[u8]) -> RedisResult<Value> {
    let whole = *replies;
    let line = take_bytes(replies, whole.iter().take_while(|&&byte| byte != b'\r').count());
    let number = shardis_resp::parse_i64(&line[1..]);
    Ok(match (line[0], number.unwrap_or_default() as usize) {
        (b'+', _) if line == b"+OK" => Value::Okay,
        (b'+', _) => Value::SimpleString(String::from_utf8_lossy(&line[1..]).into()),
        (b':', _) => number.map_or(Value::Nil, Value::Int),
        (b'_', _) | (b'$' | b'*', usize::MAX) => Value::Nil,
        (b'$', len) => Value::BulkString(take_bytes(replies, len).to_vec()),
        (b'*', len) => Value::Array(take_each(len, || take_value(replies))?),
        (b'~', len) => Value::Set(take_each(len, || take_value(replies))?),
        (b'%', len) => {
            Value::Map(take_each(len, || Ok((take_value(replies)?, take_value(replies)?)))?)
        }
        (b',', _) if let Some(double) = shardis_resp::parse_f64(&line[1..]) => {
            Value::Double(double)
        }
        (kind, len) => {
            match kind {
                b'=' => _ = take_bytes(replies, len),
                b'>' => _ = take_each(len, || take_value(replies))?,
                _ => {}
            }
            redis::parse_redis_value(&whole[..whole.len() - replies.len()])?
        }
    })
}

/// Takes `len` bytes, and drops the line break after them.
fn take_bytes<'a>(replies: &mut &'a [u8], len: usize) -> &'a [u8] {
    let bytes = &replies[..len];
    *replies = &replies[len + 2..];
    bytes
}

fn take_each<T>(len: usize, mut take: impl FnMut() -> RedisResult<T>) -> RedisResult<Vec<T>> {
    let mut items = Vec::with_capacity(len);
    for _ in 0..len {
        items.push(take()?);
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use shardis_resp::{Protocol, Writer};

    use super::*;

    #[test]
    fn every_form_reads_as_redis_rs_reads_it() {
        for protocol in [Protocol::Resp2, Protocol::Resp3] {
            let mut out = Writer::new(protocol);
            out.array(15);
            out.ok();
            out.simple("PONG");
            out.error("WRONGTYPE no");
            [i64::MIN, -1].into_iter().for_each(|number| out.int(number));
            out.boolean(true);
            [&b""[..], b"a\r\n\xff"].into_iter().for_each(|bytes| out.bulk(bytes));
            [2.5, f64::NEG_INFINITY].into_iter().for_each(|double| out.double(double));
            out.text("two\r\nlines");
            out.null();
            out.null_array();
            out.map(1);
            out.bulk(b"key");
            out.set(1);
            out.array(0);
            out.push(2);
            [&b"message"[..], b"news"].into_iter().for_each(|bytes| out.bulk(bytes));
            let mut replies = out.as_bytes();
            assert_eq!(take_value(&mut replies), redis::parse_redis_value(out.as_bytes()));
            assert!(replies.is_empty());
        }
    }
}
