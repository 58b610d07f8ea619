//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

use crate::{Error, Result};

/// As in Redis, a match fails once it has passed more runs of stars than this.
const MAX_STARS: usize = 1000;
/// The limit on backtracking, which takes some milliseconds to reach. Without it, matching takes at
/// worst the pattern's length times the text's.
const MAX_STEPS: usize = 1 << 22;

/// A glob pattern. It reads malformed ones, such as an unclosed `[`, as Redis does.
#[derive(Clone, Copy, Debug)]
pub struct Pattern<'a>(pub &'a [u8]);

impl Pattern<'_> {
    /// Whether the whole of `text` matches. A match that backtracks through more than four million
    /// steps is given up, with an error.
    pub fn matches(self, text: &[u8]) -> Result<bool> {
        let (mut pattern, mut rest) = (self.0, text);
        if pattern == b"*" || text.is_empty() {
            return Ok(pattern == b"*" || pattern.is_empty());
        }
        // Only the last star is ever retried, since it can absorb any text that an earlier star
        // could.
        let mut retry = None;
        let mut stars = 0;
        let mut wasted = 0;
        while let Some((&byte, after)) = rest.split_first() {
            if pattern.first() == Some(&b'*') {
                pattern = skip_stars(pattern);
                stars += 1;
                if pattern.is_empty() || stars > MAX_STARS {
                    return Ok(pattern.is_empty());
                }
                retry = Some((pattern, after));
            }
            let (is_match, next) = match_one(pattern, byte);
            if is_match {
                (pattern, rest) = (next, after);
                continue;
            }
            let Some((again, from)) = retry else { return Ok(false) };
            wasted += (again.len() - next.len()).saturating_sub(8);
            if wasted > MAX_STEPS {
                return Err(Error::PatternTooCostly);
            }
            // A star is usually followed by a literal byte, so skip to that byte's next occurrence.
            let from = match again[0] {
                b'?' | b'[' | b'\\' => from,
                plain => &from[from.iter().position(|&it| it == plain).unwrap_or(from.len())..],
            };
            (pattern, rest) = (again, from);
            retry = Some((again, from.get(1..).unwrap_or_default()));
        }
        Ok(skip_stars(pattern).is_empty())
    }
}

fn skip_stars(pattern: &[u8]) -> &[u8] {
    &pattern[pattern.iter().take_while(|&&byte| byte == b'*').count()..]
}

/// Matches `byte` against the pattern's first item, which must not be a star. Returns whether it
/// matched, and the rest of the pattern.
#[inline]
fn match_one(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_in, rest) = match_class(class, byte);
            (!is_in, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_in = false;
    loop {
        let (low, high, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] => return (is_in, rest),
            [] => return (is_in, class),
            [low, b'-', high, rest @ ..] => (low, high, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        // Redis on x86-64 orders bytes as signed.
        let (low, high) = (*low as i8, *high as i8);
        is_in |= (low.min(high)..=low.max(high)).contains(&(byte as i8));
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*llo", "hllo", true),
            ("h*l*o*", "heellllo", true),
            ("*ab", "aab", true),
            ("*ab", "aba", false),
            ("h[^e]llo", "hello", false),
            ("h[b-a]llo", "hallo", true),
            ("h\\*", "h*", true),
            ("h\\*", "ha", false),
            ("h[ae", "he", true),
            ("a\\", "a\\", true),
            ("*", "", true),
            ("**", "", false),
        ] {
            let found = Pattern(pattern.as_bytes()).matches(text.as_bytes());
            assert_eq!(found, Ok(expected), "{pattern} on {text}");
        }
    }

    #[test]
    fn pathological_patterns_end_quickly() {
        let text = "a".repeat(100_000);
        let matches = |pattern: String| Pattern(pattern.as_bytes()).matches(text.as_bytes());
        assert_eq!(matches("a*".repeat(40) + "b"), Ok(false));
        assert_eq!(matches(format!("*{}b", "a".repeat(50_000))), Err(Error::PatternTooCostly));
    }
}
