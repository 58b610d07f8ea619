//! A script's text: its shebang, and the changes that make Luau read it as Lua 5.1 would.
//!
//! For `..`, Luau's virtual machine formats numbers itself, and not as Lua 5.1 does. So each
//! `a .. b` becomes `a .. __joint .. b`, where `__joint` is a table from the prelude whose
//! `__concat` metamethod formats both operands.

/// What a script's first line, such as `#!lua flags=no-writes`, says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flags {
    /// Whether the script has such a line. A script without one is checked at each command that it
    /// runs.
    pub has_shebang: bool,
    /// `no-writes`.
    pub is_read_only: bool,
    /// `allow-oom`.
    pub runs_when_full: bool,
}

/// The flags in the shebang line, and the rest of the script from that line's newline on.
pub(crate) fn split_shebang(script: &[u8]) -> Result<(Flags, &[u8]), String> {
    let mut flags = Flags::default();
    if !script.starts_with(b"#!") {
        return Ok((flags, script));
    }
    let line_end = script.iter().position(|&it| it == b'\n').ok_or("Invalid script shebang")?;
    let (line, body) = script.split_at(line_end);
    let line = String::from_utf8_lossy(line);
    let mut words = line.split_ascii_whitespace();
    if let Some(engine) = words.next().filter(|&it| it != "#!lua") {
        return Err(format!("Unexpected engine in script shebang: {engine}"));
    }
    for word in words {
        let names = word
            .strip_prefix("flags=")
            .ok_or_else(|| format!("Unknown lua shebang option: {word}"))?;
        for name in names.split(',').filter(|_| !names.is_empty()) {
            match name {
                "no-writes" => flags.is_read_only = true,
                "allow-oom" => flags.runs_when_full = true,
                // These are about replicas and clusters.
                "allow-stale" | "no-cluster" | "allow-cross-slot-keys" => {}
                _ => return Err(format!("Unexpected flag in script shebang: {name}")),
            }
        }
    }
    Ok((Flags { has_shebang: true, ..flags }, body))
}

/// The length of the long string, such as `[==[text]==]`, that `text` starts with.
fn long_string_len(text: &[u8]) -> Option<usize> {
    let level = text.strip_prefix(b"[")?.iter().take_while(|&&it| it == b'=').count();
    if text.get(level + 1) != Some(&b'[') {
        return None;
    }
    let closes = |at: &usize| {
        text[*at] == b']'
            && text[at + 1..].iter().take_while(|&&it| it == b'=').count() == level
            && text.get(at + level + 1) == Some(&b']')
    };
    Some((level + 2..text.len()).find(closes).map_or(text.len(), |at| at + level + 2))
}

/// Copies the quoted string at the front of `text`, and returns its length. Lua 5.1 drops the backslash of an escape that it
/// does not know, such as `\x`.
fn copy_quoted(text: &[u8], out: &mut Vec<u8>) -> usize {
    out.push(text[0]);
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        at += 1;
        match (byte, text.get(at)) {
            (b'\\', Some(&next)) => {
                if next.is_ascii_digit() || b"abfnrtv\\\"'\r\n".contains(&next) {
                    out.push(byte);
                }
                out.push(next);
                at += 1;
            }
            _ => out.push(byte),
        }
        if byte == text[0] {
            break;
        }
    }
    at
}

/// Rewrites Lua 5.1 source for Luau, and keeps its line numbers.
pub(crate) fn translate(mut text: &[u8]) -> Vec<u8> {
    // Leave `..` alone if the script may define `__concat`, which would get `__joint` as an
    // operand.
    let joins = !text.windows(8).any(|it| it == b"__concat");
    let mut out = Vec::with_capacity(text.len() + text.len() / 8);
    loop {
        let len = match text {
            [] => return out,
            [b'"' | b'\'', ..] => {
                text = &text[copy_quoted(text, &mut out)..];
                continue;
            }
            // Strip comments, since Luau takes one that starts with `!` as a compiler directive.
            [b'-', b'-', rest @ ..] => {
                let len = long_string_len(rest)
                    .unwrap_or_else(|| rest.iter().take_while(|&&it| it != b'\n').count());
                out.push(b' ');
                out.extend(rest[..len].iter().filter(|&&it| it == b'\n'));
                text = &rest[len..];
                continue;
            }
            [b'.', b'.', b'.' | b'=', ..] => 3,
            [b'.', b'.', ..] if joins => {
                out.extend_from_slice(b".. __joint ");
                2
            }
            _ => long_string_len(text).unwrap_or(1),
        };
        out.extend_from_slice(&text[..len]);
        text = &text[len..];
    }
}

#[test]
fn only_the_operator_gets_a_joint() {
    let text = "f(a..'..\\'..\\x', [=[..]]..]=], ...) --[[..\n]] b.c -- ..\n";
    let expected = "f(a.. __joint ..'..\\'..x', [=[..]]..]=], ...)  \n b.c  \n";
    assert_eq!(String::from_utf8(translate(text.as_bytes())).unwrap(), expected);
}
