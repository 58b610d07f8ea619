//! Inline commands: one line of words, quoted as in redis-cli.

use crate::ProtocolError::{self, UnbalancedQuotes};
use crate::number::is_c_space;

/// A vertical tab or a form feed is skipped between words, but does not end one.
fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

fn skip_spaces(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|&&byte| is_c_space(byte)).count()..]
}

/// The words of a line that has no quotes.
pub(crate) fn plain_words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| ends_word(byte)).map(skip_spaces).filter(|word| !word.is_empty())
}

/// The words of any line. A quote may open in mid-word, but closing it ends the word.
pub(crate) fn quoted_words(line: &[u8]) -> Result<Vec<Vec<u8>>, ProtocolError> {
    let mut words = Vec::new();
    let mut rest = skip_spaces(line);
    while !rest.is_empty() {
        let bare = rest.iter().take_while(|&&b| !ends_word(b) && b != b'"' && b != b'\'').count();
        let mut word = rest[..bare].to_vec();
        rest = &rest[bare..];
        if let [quote @ (b'"' | b'\''), quoted @ ..] = rest {
            rest = unquote(*quote, quoted, &mut word)?;
        }
        words.push(word);
        rest = skip_spaces(rest);
    }
    Ok(words)
}

/// Appends the unescaped text before the closing quote to `word`, and returns what follows the
/// quote.
fn unquote<'a>(
    quote: u8,
    mut rest: &'a [u8],
    word: &mut Vec<u8>,
) -> Result<&'a [u8], ProtocolError> {
    loop {
        let (byte, used) = match (quote, rest) {
            (_, []) => return Err(UnbalancedQuotes),
            (b'"', [b'\\', b'x', high, low, ..]) if let Some(byte) = hex_byte(*high, *low) => {
                (byte, 4)
            }
            (b'"', [b'\\', escaped, ..]) => (unescape(*escaped), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, after @ ..]) if *byte == quote => {
                let apart = after.first().is_none_or(|&next| is_c_space(next));
                return if apart { Ok(after) } else { Err(UnbalancedQuotes) };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[used..];
    }
}

fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'a' => 7,
        b'b' => 8,
        other => other,
    }
}
