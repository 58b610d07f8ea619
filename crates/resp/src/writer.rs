//! The reply writer. Callers say what a reply means (a map, a double, a null), and the writer
//! encodes it for the connection's protocol.

use crate::DoubleText;

/// The longest line that holds a type byte and a number.
const HEADER_BYTES_MAX: usize = 24;

/// The version of the protocol that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// What every connection starts with.
    #[default]
    Resp2,
    /// Chosen by `HELLO 3`: adds maps, sets, doubles, booleans, one null and pushes.
    Resp3,
}

/// A position in a [`Writer`], to go back to or to put a header at.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

/// A buffer of replies.
#[derive(Clone, Debug)]
pub struct Writer {
    bytes: Vec<u8>,
    protocol: Protocol,
    limit_bytes: usize,
    overflowed: bool,
}

impl Default for Writer {
    fn default() -> Self {
        Self::new(Protocol::Resp2)
    }
}

impl Writer {
    /// An empty buffer with no limit.
    pub fn new(protocol: Protocol) -> Self {
        Self { bytes: Vec::new(), protocol, limit_bytes: usize::MAX, overflowed: false }
    }

    /// The protocol that replies are encoded in.
    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Whether replies are encoded in RESP3.
    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// Changes the protocol of later replies.
    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    /// Keeps the buffer from growing past `bytes`. What does not fit is dropped.
    pub fn set_limit(&mut self, bytes: usize) {
        self.limit_bytes = bytes;
    }

    /// Whether something was dropped. The buffer must then be rewound or cleared, not sent.
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// What has been written.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The memory that the buffer holds, used or not.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Empties the buffer, keeping at most `keep_bytes` of its memory for reuse.
    #[inline]
    pub fn clear(&mut self, keep_bytes: usize) {
        self.rewind(Mark(0));
        self.bytes.shrink_to(keep_bytes);
    }

    /// The buffer itself.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The current position.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.bytes.len())
    }

    /// Drops everything written since `mark`, and forgets an overflow.
    #[inline]
    pub fn rewind(&mut self, mark: Mark) {
        self.bytes.truncate(mark.0);
        self.overflowed = false;
    }

    /// Inserts what `header` writes at `mark`. This is for an array whose length is known only once
    /// its elements are written.
    pub fn insert_at(&mut self, mark: Mark, header: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        header(self);
        let header_len = self.bytes.len() - end;
        self.bytes[mark.0..].rotate_right(header_len);
    }

    /// Bytes that are already RESP.
    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        if self.room_for(bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// `+OK`.
    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// A status such as `PONG`. Line breaks become spaces.
    pub fn simple(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// An error, starting with its code: `ERR syntax error`. Line breaks become spaces.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    /// An integer.
    #[inline]
    pub fn int(&mut self, value: i64) {
        if self.room_for(HEADER_BYTES_MAX) {
            self.push_header(b':', value);
        }
    }

    /// A length or a count, as an integer.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.int(value as i64);
    }

    /// A boolean in RESP3, or 0 or 1 in RESP2. Redis's core commands use [`Self::int`] in both.
    #[inline]
    pub fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 => self.int(value.into()),
            Protocol::Resp3 => self.raw(if value { b"#t\r\n" } else { b"#f\r\n" }),
        }
    }

    /// A string.
    #[inline]
    pub fn bulk(&mut self, bytes: &[u8]) {
        if self.room_for(HEADER_BYTES_MAX + bytes.len() + 2) {
            self.push_header(b'$', bytes.len() as i64);
            self.bytes.extend_from_slice(bytes);
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    /// A string, or null.
    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes.as_ref()),
            None => self.null(),
        }
    }

    /// An array of strings, which is also how a request is encoded.
    pub fn bulks<I>(&mut self, items: I)
    where
        I: IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item.as_ref()));
    }

    /// A number as a string, such as a scan's cursor.
    pub fn bulk_int(&mut self, value: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(value).as_bytes());
    }

    /// A RESP3 double, or its text as a string.
    pub fn double(&mut self, value: f64) {
        let text = DoubleText::new(value);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text.as_bytes()),
            Protocol::Resp3 => self.line(b',', text.as_bytes()),
        }
    }

    /// Text for a person to read: a RESP3 verbatim string, or a string.
    pub fn text(&mut self, text: &str) {
        self.verbatim(b"txt", text.as_bytes());
    }

    /// As [`Self::text`], with a three-letter format tag such as `txt`.
    pub fn verbatim(&mut self, format: &[u8], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        self.raw(&std::array::from_fn::<_, 3, _>(|at| format.get(at).copied().unwrap_or(b' ')));
        self.raw(b":");
        self.raw(text);
        self.raw(b"\r\n");
    }

    /// A null in place of a string.
    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    /// A null in place of an array.
    #[inline]
    pub fn null_array(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    /// Opens an array of the next `len` replies.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// Opens a map of the next `pairs` keys and values; in RESP2, a flat array.
    #[inline]
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { self.header(b'%', pairs) } else { self.array(pairs * 2) }
    }

    /// Opens a set of the next `len` replies; in RESP2, an array.
    #[inline]
    pub fn set(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'~' } else { b'*' }, len);
    }

    /// Opens a message that no request asked for; in RESP2, an array.
    pub fn push(&mut self, len: usize) {
        self.header(if self.is_resp3() { b'>' } else { b'*' }, len);
    }

    /// Opens `pairs` pairs, such as members with scores: nested in RESP3, flat in RESP2.
    /// Call [`Self::pair`] before each.
    #[inline]
    pub fn pairs(&mut self, pairs: usize) {
        self.array(if self.is_resp3() { pairs } else { pairs * 2 });
    }

    /// Opens one of the pairs announced by [`Self::pairs`].
    #[inline]
    pub fn pair(&mut self) {
        if self.is_resp3() {
            self.raw(b"*2\r\n");
        }
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        if self.room_for(text.len() + 3) {
            self.bytes.push(kind);
            self.bytes
                .extend(text.iter().map(|&b| if b == b'\r' || b == b'\n' { b' ' } else { b }));
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, len: usize) {
        if self.room_for(HEADER_BYTES_MAX) {
            self.push_header(kind, len as i64);
        }
    }

    #[inline]
    fn push_header(&mut self, kind: u8, number: i64) {
        let digit = |n: i64| b'0' + n as u8;
        match number {
            0..10 => self.bytes.extend_from_slice(&[kind, digit(number), b'\r', b'\n']),
            10..100 => {
                self.bytes.extend_from_slice(&[
                    kind,
                    digit(number / 10),
                    digit(number % 10),
                    b'\r',
                    b'\n',
                ]);
            }
            _ => self.push_long_header(kind, number),
        }
    }

    fn push_long_header(&mut self, kind: u8, number: i64) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Makes capacity for `len` more bytes, and returns whether it could. The limit is checked only
    /// when the buffer must grow, so it costs the usual path nothing.
    #[inline(always)]
    fn room_for(&mut self, len: usize) -> bool {
        self.bytes.capacity() - self.bytes.len() >= len || self.grow(len)
    }

    #[cold]
    fn grow(&mut self, len: usize) -> bool {
        let needed = self.bytes.len().saturating_add(len);
        let wanted = needed.max(self.bytes.capacity() * 2).max(256).min(self.limit_bytes);
        self.overflowed = self.overflowed
            || needed > wanted
            || self.bytes.try_reserve_exact(wanted - self.bytes.len()).is_err();
        !self.overflowed
    }
}
