//! Checks driven by arbitrary bytes, shared by the property tests and the fuzz target.

use arbitrary::Unstructured;
use shardis_resp::{
    DoubleText, Limits, Parsed, Parser, ProtocolError, Writer, parse_f64, parse_f64_lenient,
    parse_i64,
};

pub type Requests = Vec<Vec<Vec<u8>>>;

/// Offers `stream` to a parser `piece` bytes at a time, as a socket would.
pub fn parse_in_pieces(
    stream: &[u8],
    piece: usize,
    limits: Limits,
) -> (Requests, Option<ProtocolError>) {
    let (mut parser, mut requests) = (Parser::new(limits), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        let mut args = Vec::new();
        match parser.parse(&stream[start..end], &mut args) {
            Ok(Parsed::Borrowed { len }) => {
                requests.push(args.drain(..).map(<[u8]>::to_vec).collect());
                start += len;
            }
            Ok(Parsed::Owned { len, args }) => {
                requests.push(args);
                start += len;
            }
            Ok(Parsed::Incomplete) if end == stream.len() => return (requests, None),
            Ok(Parsed::Incomplete) => end = end.saturating_add(piece).min(stream.len()),
            Err(error) => return (requests, Some(error)),
        }
        assert!(args.is_empty() && start <= end);
    }
}

pub fn run(bytes: &[u8]) {
    cuts_make_no_difference(bytes);
    numbers_agree_with_std(bytes);
    let mut input = Unstructured::new(bytes);
    doubles_read_back(input.arbitrary().unwrap_or_default());
    let piece = input.int_in_range(1..=40).unwrap_or(1);
    requests_read_back(&input.arbitrary().unwrap_or_default(), piece);
}

fn cuts_make_no_difference(stream: &[u8]) {
    let tight = Limits { bulk_bytes: 20, request_bytes: 60, authenticated: false };
    for limits in [Limits::default(), tight] {
        let whole = parse_in_pieces(stream, usize::MAX, limits);
        assert_eq!(parse_in_pieces(stream, 1, limits), whole);
        assert_eq!(parse_in_pieces(stream, 7, limits), whole);
    }
}

fn numbers_agree_with_std(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(parse_i64(bytes), text.parse().ok().filter(|n: &i64| n.to_string() == text));
    let lenient = parse_f64_lenient(bytes);
    if let Some(value) = parse_f64(bytes) {
        assert_eq!(lenient, Some(value));
        assert!(text.contains(['x', 'X']) || text.parse() == Ok(value));
    }
}

fn doubles_read_back(value: f64) {
    let read = parse_f64(DoubleText::new(value).as_bytes());
    assert_eq!(read.map(f64::to_bits), (!value.is_nan()).then(|| value.to_bits()));
}

fn requests_read_back(requests: &Requests, piece: usize) {
    let (mut arrays, mut lines) = (Writer::default(), String::new());
    for request in requests {
        arrays.bulks(request);
        for arg in request {
            lines.push('"');
            lines.extend(arg.iter().map(|byte| byte.escape_ascii().to_string()));
            lines.push_str("\" ");
        }
        lines.push_str("\r\n");
    }
    for stream in [arrays.as_bytes(), lines.as_bytes()] {
        assert_eq!(parse_in_pieces(stream, piece, Limits::default()), (requests.clone(), None));
    }
}
