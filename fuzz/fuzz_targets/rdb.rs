#![no_main]

/// Random bytes seldom make a header, and nothing past it would be read. So an input that does not
/// start like a file is tried after this one too.
const HEADER: &[u8] = b"REDIS0012";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    shardis_tests::readers::rdb(bytes);
    if !bytes.starts_with(b"REDIS") {
        shardis_tests::readers::rdb(&[HEADER, bytes].concat());
    }
});
