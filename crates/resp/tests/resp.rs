//! The parser, the writer and the number formats. Expected texts are Redis 8.8's.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_resp::*;

const FRAGMENTS: &[&str] = &[
    "*",
    "$",
    "\r\n",
    "\r",
    "\n",
    "0",
    "1",
    "2",
    "-",
    "*2\r\n",
    "$1\r\na\r\n",
    "$100\r\n",
    " ",
    "\"",
    "'",
    "\\",
    "x",
    "0x",
    "p",
    "e",
    ".",
    "9223372036854775807",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(4), ..Default::default() })]

    #[test]
    fn any_bytes(bytes in vec(any::<u8>(), 0..200)) {
        model::run(&bytes);
    }

    #[test]
    fn nearly_valid_input(parts in vec(proptest::sample::select(FRAGMENTS), 0..12)) {
        model::run(parts.concat().as_bytes());
    }

    #[test]
    fn hexadecimal_rounds_as_integers_do(mantissa: u128, shift in 0..128u32) {
        let mantissa = mantissa >> shift;
        prop_assert_eq!(parse_f64(format!("0x{mantissa:x}").as_bytes()), Some(mantissa as f64));
    }
}

fn refusal(input: &[u8], limits: Limits) -> String {
    model::parse_in_pieces(input, 1000, limits).1.expect("an error").to_string()
}

#[test]
fn bad_requests_are_refused_in_redis_words() {
    let long = "1".repeat(70_000);
    for (input, text) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*2147483648\r\n", "invalid multibulk length"),
        ("*1\r\n*1\r\n", "expected '$', got '*'"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$04\r\n", "invalid bulk length"),
        ("*1\r\n$536870913\r\n", "invalid bulk length"),
        ("echo \"a\"b\n", "unbalanced quotes in request"),
        ("echo 'a\n", "unbalanced quotes in request"),
        (&long, "too big inline request"),
        (&format!("*{long}"), "too big mbulk count string"),
        (&format!("*1\r\n${long}"), "too big bulk count string"),
    ] {
        assert_eq!(refusal(input.as_bytes(), Limits::default()), text);
    }
}

#[test]
fn limits_apply_to_declared_sizes() {
    let stranger = Limits { authenticated: false, ..Limits::default() };
    assert_eq!(refusal(b"*11\r\n", stranger), "unauthenticated multibulk length");
    assert_eq!(refusal(b"*1\r\n$16385\r\n", stranger), "unauthenticated bulk length");
    let small = Limits { request_bytes: 100, ..Limits::default() };
    assert_eq!(refusal(b"*2\r\n$1\r\na\r\n$90\r\n", small), "too big request");
}

#[test]
fn inline_commands_are_unquoted() {
    let input = b"set  a\"b c\" 'it\\'s\\n' \"\\x41\\n\\q\" \"\"\r\n\r\n ping \n";
    let (requests, error) = model::parse_in_pieces(input, 3, Limits::default());
    assert_eq!(requests[0], [&b"set"[..], b"ab c", b"it's\\n", b"A\nq", b""]);
    assert_eq!((&requests[1..], error), (&[vec![], vec![b"ping".to_vec()]][..], None));
}

#[test]
fn doubles_are_printed_as_redis_prints_them() {
    for (value, text) in [
        (-0.0, "-0"),
        (1e18, "1000000000000000000"),
        (1e19, "1e+19"),
        (1e23, "99999999999999990000000"),
        (9223372036854775807.0, "9223372036854776000"),
        (0.1 + 0.2, "0.30000000000000004"),
        (1e-6, "0.000001"),
        (0.0001234, "1.234e-4"),
        (123456.7891234, "1.234567891234e+5"),
        (5e-324, "5e-324"),
        (f64::MAX, "1.7976931348623157e+308"),
        (f64::NEG_INFINITY, "-inf"),
    ] {
        assert_eq!(str::from_utf8(DoubleText::new(value).as_bytes()), Ok(text));
    }
}

#[test]
fn range_bounds_accept_more_than_scores() {
    for (text, score, bound) in [
        ("+.5", Some(0.5), Some(0.5)),
        ("-Infinity", Some(f64::NEG_INFINITY), Some(f64::NEG_INFINITY)),
        ("0x1.8p1", Some(3.0), Some(3.0)),
        ("0x1p-1074", Some(5e-324), Some(5e-324)),
        ("0e-999", Some(0.0), Some(0.0)),
        ("0x1p-1075", None, Some(0.0)),
        ("1e400", None, Some(f64::INFINITY)),
        ("", None, Some(0.0)),
        (" 1", None, Some(1.0)),
        ("1 ", None, None),
        ("0x1p", None, None),
        ("nan", None, None),
    ] {
        assert_eq!(
            (parse_f64(text.as_bytes()), parse_f64_lenient(text.as_bytes())),
            (score, bound),
            "{text}"
        );
    }
}

#[test]
fn replies_follow_the_protocol() {
    for (protocol, text) in [
        (Protocol::Resp2, "*4\r\n$-1\r\n$3\r\n1.5\r\n:-120\r\n-ERR a b\r\n$2\r\nhi\r\n"),
        (Protocol::Resp3, "%2\r\n_\r\n,1.5\r\n:-120\r\n-ERR a b\r\n=6\r\ntxt:hi\r\n"),
    ] {
        let mut out = Writer::new(protocol);
        let start = out.mark();
        out.null();
        out.double(1.5);
        out.int(-120);
        out.error("ERR a\nb");
        out.insert_at(start, |out| out.map(2));
        out.text("hi");
        assert_eq!(str::from_utf8(out.as_bytes()), Ok(text));
    }
}

#[test]
fn a_writer_stops_at_its_limit_and_can_be_rewound() {
    let mut out = Writer::default();
    out.set_limit(1000);
    out.ok();
    let start = out.mark();
    out.bulks([[0; 100]; 100]);
    assert!(out.overflowed() && out.capacity() <= 1000);
    out.rewind(start);
    out.int(1);
    assert_eq!((out.as_bytes(), out.overflowed()), (&b"+OK\r\n:1\r\n"[..], false));
}
