//! Writing a listpack in Redis's layout, which `containers` describes.

use shardis_resp::parse_i64;

#[derive(Default)]
pub(crate) struct Listpack {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Listpack {
    /// Clears the listpack, and reserves space for its header.
    pub fn start(&mut self) {
        self.bytes.clear();
        self.bytes.resize(6, 0);
        self.count = 0;
    }

    pub fn finish(&mut self) {
        self.bytes.push(0xFF);
        let len = self.bytes.len() as u32;
        let count = u16::try_from(self.count).unwrap_or(u16::MAX);
        self.bytes[..4].copy_from_slice(&len.to_le_bytes());
        self.bytes[4..6].copy_from_slice(&count.to_le_bytes());
    }

    pub fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..128 => self.element(&bytes[..1], &[]),
            -4096..4096 => self.element(&[0xC0 | bytes[1] & 0x1F], &bytes[..1]),
            -0x8000..0x8000 => self.element(&[0xF1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.element(&[0xF2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.element(&[0xF3], &bytes[..4]),
            _ => self.element(&[0xF4], &bytes),
        }
    }

    pub fn text(&mut self, bytes: &[u8]) {
        match (parse_i64(bytes), (bytes.len() as u32).to_le_bytes()) {
            (Some(number), _) => self.integer(number),
            (_, [len @ ..0x40, 0, 0, 0]) => self.element(&[0x80 | len], bytes),
            (_, [low, high @ ..0x10, 0, 0]) => self.element(&[0xE0 | high, low], bytes),
            (_, [a, b, c, d]) => self.element(&[0xF0, a, b, c, d], bytes),
        }
    }

    /// Each element ends with its own length, seven bits to a byte, to be read backwards.
    #[inline]
    fn element(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        let len = head.len() + body.len();
        let width = len.ilog2() / 7 + 1;
        let digit =
            |at: u32| (len >> (7 * at)) as u8 & 0x7F | if at + 1 < width { 0x80 } else { 0 };
        self.bytes.extend((0..width).rev().map(digit));
        self.count += 1;
    }
}
