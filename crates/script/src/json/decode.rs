//! JSON as Lua values. The messages are cjson's, which scripts pass on.

use mlua::{Lua, Value};
use shardis_resp::parse_f64_lenient;

use super::{ARRAY_MARK, MAX_DEPTH, Settings};
use crate::library::{Outcome, deeper, fail};

enum Token {
    /// A scalar, with cjson's name for its token type.
    Value(Value, &'static str),
    Sign(u8),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: &'a Lua,
    settings: &'a Settings,
    text: &'a [u8],
    at: usize,
    /// Where the last token starts, or where it went wrong.
    mark: usize,
}

pub(super) fn decode(lua: &Lua, text: &[u8], settings: &Settings) -> Outcome<Value> {
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return fail("JSON parser does not support UTF-16 or UTF-32");
    }
    let mut decoder = Decoder { lua, settings, text, at: 0, mark: 0 };
    let first = decoder.token()?;
    let value = decoder.value(first, 1)?;
    match decoder.token()? {
        Token::End => Ok(value),
        other => decoder.unexpected("the end", &other),
    }
}

impl Decoder<'_> {
    fn unexpected<T>(&self, expected: &str, found: &Token) -> Outcome<T> {
        let found = match found {
            Token::Value(_, name) | Token::Invalid(name) => name,
            Token::End => "T_END",
            Token::Sign(b'{') => "T_OBJ_BEGIN",
            Token::Sign(b'}') => "T_OBJ_END",
            Token::Sign(b'[') => "T_ARR_BEGIN",
            Token::Sign(b']') => "T_ARR_END",
            Token::Sign(b':') => "T_COLON",
            Token::Sign(_) => "T_COMMA",
        };
        fail(format!("Expected {expected} but found {found} at character {}", self.mark + 1))
    }

    fn value(&mut self, first: Token, depth: i64) -> Outcome<Value> {
        match first {
            Token::Value(value, _) => Ok(value),
            Token::Sign(b'[' | b'{') if depth > self.settings.decode_depth.min(MAX_DEPTH) => fail(
                format!("Found too many nested data structures ({depth}) at character {}", self.at),
            ),
            Token::Sign(open @ (b'[' | b'{')) => deeper(|| self.table(open == b'[', depth + 1)),
            other => self.unexpected("value", &other),
        }
    }

    fn table(&mut self, is_array: bool, depth: i64) -> Outcome<Value> {
        let table = self.lua.create_table()?;
        let close = if is_array { b']' } else { b'}' };
        if is_array && self.settings.marks_arrays {
            table.set_metatable(Some(self.lua.create_table_from([(ARRAY_MARK, true)])?))?;
        }
        let mut token = self.token()?;
        if matches!(token, Token::Sign(sign) if sign == close) {
            return Ok(Value::Table(table));
        }
        loop {
            if is_array {
                table.raw_push(self.value(token, depth)?)?;
            } else {
                let Token::Value(key @ Value::String(_), _) = token else {
                    return self.unexpected("object key string", &token);
                };
                let first = match self.token()? {
                    Token::Sign(b':') => self.token()?,
                    other => return self.unexpected("colon", &other),
                };
                table.raw_set(key, self.value(first, depth)?)?;
            }
            token = match self.token()? {
                Token::Sign(sign) if sign == close => return Ok(Value::Table(table)),
                Token::Sign(b',') => self.token()?,
                other => {
                    return self.unexpected(
                        if is_array { "comma or array end" } else { "comma or object end" },
                        &other,
                    );
                }
            };
        }
    }

    fn token(&mut self) -> Outcome<Token> {
        self.at += self.text[self.at..].iter().take_while(|it| b" \t\r\n".contains(it)).count();
        self.mark = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [sign @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Sign(*sign), 1),
            [b'"', ..] => return self.string(),
            _ if rest.starts_with(b"true") => (Token::Value(Value::Boolean(true), "T_BOOLEAN"), 4),
            _ if rest.starts_with(b"false") => {
                (Token::Value(Value::Boolean(false), "T_BOOLEAN"), 5)
            }
            _ if rest.starts_with(b"null") => (Token::Value(Value::NULL, "T_NULL"), 4),
            _ => self.number(rest),
        };
        self.at += len;
        Ok(token)
    }

    /// The longest number at the front of `text`, as C reads one.
    fn number(&self, text: &[u8]) -> (Token, usize) {
        /// How many prefixes of a word are tried as a number, longest first.
        const MAX_TAIL: usize = 8;
        let word_len =
            text.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+-.".contains(it)).count();
        let word = &text[..word_len];
        let unsigned = word.strip_prefix(b"-").unwrap_or(word);
        let is_strict = !matches!(
            unsigned,
            [b'+' | b'i' | b'I' | b'n' | b'N', ..] | [b'0', b'x' | b'X' | b'0'..=b'9', ..]
        );
        let read = |len: usize| match &word[..len] {
            [b'+' | b'-', name @ ..] | name if name.eq_ignore_ascii_case(b"nan") => {
                Some((f64::NAN, len))
            }
            digits => Some((parse_f64_lenient(digits)?, len)),
        };
        let found = (1..=word.len())
            .rev()
            .take(MAX_TAIL)
            .find_map(read)
            .filter(|_| !word.starts_with(b"."));
        match (found.filter(|_| is_strict || self.settings.decodes_any_number), text) {
            (Some((number, len)), _) => (Token::Value(Value::Number(number), "T_NUMBER"), len),
            (_, [b'-' | b'0'..=b'9', ..]) => (Token::Invalid("invalid number"), 0),
            _ => (Token::Invalid("invalid token"), 0),
        }
    }

    fn string(&mut self) -> Outcome<Token> {
        let mut bytes = Vec::new();
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = rest.iter().take_while(|it| !b"\"\\\0".contains(it)).count();
            bytes.extend_from_slice(&rest[..plain]);
            self.at += plain;
            self.at += match rest[plain..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(Token::Value(
                        Value::String(self.lua.create_string(bytes)?),
                        "T_STRING",
                    ));
                }
                [b'\\', b'u', ..] => {
                    let Some(character) = unicode_escape(&rest[plain..]) else {
                        break "invalid unicode escape code";
                    };
                    bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
                    6 * character.len_utf16()
                }
                [b'\\', code, ..]
                    if let Some(at) = b"\"\\/bfnrt".iter().position(|&it| it == code) =>
                {
                    bytes.push(b"\"\\/\x08\x0C\n\r\t"[at]);
                    2
                }
                [b'\\', ..] => break "invalid escape code",
                _ => break "unexpected end of string",
            };
        };
        self.mark = self.at;
        Ok(Token::Invalid(problem))
    }
}

/// The character that one `\uXXXX`, or a pair of them, stands for.
fn unicode_escape(text: &[u8]) -> Option<char> {
    let unit = |escape: &[u8; 6]| {
        let mut digits =
            escape.strip_prefix(b"\\u")?.iter().map(|&digit| char::from(digit).to_digit(16));
        digits.try_fold(0, |unit: u16, digit| Some(unit << 4 | digit? as u16))
    };
    char::decode_utf16(text.as_chunks().0.iter().take(2).map_while(unit)).next()?.ok()
}
