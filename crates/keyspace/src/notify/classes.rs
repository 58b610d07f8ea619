//! Which of Redis's keyspace notifications are sent.

use std::fmt::{self, Write};
use std::str::FromStr;

use shardis_types::{Error, Kind};

/// The letter of each bit. The first eleven are those that `A` stands for.
const LETTERS: &str = "g$lshzxetdanocKEm";
const ALL: u32 = (1 << 11) - 1;

/// A setting of `notify-keyspace-events`, such as `KEA`. It is parsed from, and displayed as,
/// Redis's letters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notifications(pub(crate) u32);

impl Notifications {
    /// Whether the setting includes this letter.
    #[inline(always)]
    pub fn has(self, letter: char) -> bool {
        // Unlike `str::find`, this search is done at compile time for a constant letter.
        let at = LETTERS.bytes().position(|it| char::from(it) == letter);
        at.is_some_and(|at| self.0 & 1 << at != 0)
    }

    /// Whether anything is sent, which takes both a kind of channel (`K` or `E`) and a class of
    /// events.
    pub(crate) fn sends_any(self) -> bool {
        (self.has('K') || self.has('E'))
            && LETTERS.chars().any(|it| !"KE".contains(it) && self.has(it))
    }
}

/// The letter of the class that an event is in, for a key of this kind.
pub(crate) fn class_of(event: &str, kind: Option<Kind>) -> char {
    match (event, kind) {
        ("expired", _) => 'x',
        ("evicted", _) => 'e',
        ("new", _) => 'n',
        ("keymiss", _) => 'm',
        ("overwritten", _) => 'o',
        ("type_changed", _) => 'c',
        ("del" | "expire" | "persist" | "restore", _) => 'g',
        _ if event.ends_with("_from") || event.ends_with("_to") => 'g',
        (_, Some(Kind::List)) => 'l',
        (_, Some(Kind::Set)) => 's',
        (_, Some(Kind::Hash)) => 'h',
        (_, Some(Kind::ZSet)) => 'z',
        (_, Some(Kind::Stream)) => 't',
        _ => '$',
    }
}

impl FromStr for Notifications {
    type Err = Error;

    fn from_str(letters: &str) -> Result<Self, Error> {
        let bits =
            |letter| if letter == 'A' { Some(ALL) } else { LETTERS.find(letter).map(|at| 1 << at) };
        let all = letters.chars().try_fold(0, |all, letter| Some(all | bits(letter)?));
        all.map(Self)
            .ok_or(Error::InvalidArgument("the classes of events are among Ag$lshzxeKEtmdnoca"))
    }
}

/// As in Redis, `n`, `o` and `c` are not displayed when `A` is, although `A` does not include them.
impl fmt::Display for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, rest) = if self.0 & ALL == ALL { ("A", "KEm") } else { ("", LETTERS) };
        f.write_str(start)?;
        rest.chars().filter(|&it| self.has(it)).try_for_each(|it| f.write_char(it))
    }
}
