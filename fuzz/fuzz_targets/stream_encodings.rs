#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shardis_tests::readers::stream(bytes));
