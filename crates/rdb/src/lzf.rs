//! LZF decompression, which is most of the work of loading a list. The existing LZF crates make a
//! function call to copy each short run, and take about 1.4 times as long.
//!
//! ```text
//! literal:    | 000 + length - 1: 5 bits | bytes |
//! back copy:  | length - 2: 3 bits + distance - 1: high 5 bits | if those 3 are all ones, more length | low 8 bits |
//! ```

/// Short runs are copied at a fixed length, which can write this many bytes past the output's end.
const SLACK_BYTES: usize = 32;
const SHORT_COPY_BYTES: usize = 16;

/// Decompresses `packed` into `out`. Returns `None` unless `packed` is well formed and expands to
/// exactly `len` bytes.
pub(crate) fn expand(mut packed: &[u8], len: usize, out: &mut Vec<u8>) -> Option<()> {
    out.resize(len + SLACK_BYTES, 0);
    let (bytes, mut at) = (&mut out[..], 0);
    while let Some(&control) = packed.split_off_first() {
        let (control, room) = (usize::from(control), len.checked_sub(at)?);
        if control < 32 {
            let ahead = packed.first_chunk::<SLACK_BYTES>();
            let literal = packed.split_off(..=control)?;
            match ahead {
                Some(ahead) => bytes[at..][..SLACK_BYTES].copy_from_slice(ahead),
                None => bytes[at..][..literal.len()].copy_from_slice(literal),
            }
            at += literal.len();
            continue;
        }
        let more = if control >> 5 == 7 { *packed.split_off_first()? } else { 0 };
        let count = (control >> 5) + usize::from(more) + 2;
        let distance = ((control & 31) << 8 | usize::from(*packed.split_off_first()?)) + 1;
        let from = at.checked_sub(distance).filter(|_| count <= room)?;
        if distance < count {
            // The source overlaps the destination, so the copy must reread bytes that it has just
            // written.
            (0..count).for_each(|step| bytes[at + step] = bytes[from + step]);
        } else if count <= SHORT_COPY_BYTES {
            let run: [u8; SHORT_COPY_BYTES] = *bytes[from..].first_chunk()?;
            bytes[at..][..SHORT_COPY_BYTES].copy_from_slice(&run);
        } else {
            bytes.copy_within(from..from + count, at);
        }
        at += count;
    }
    out.truncate(len);
    (at == len).then_some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_agrees_with_another_decoder_on_whole_and_damaged_input(
            runs in prop::collection::vec((prop::collection::vec(0..6u8, 1..50), 1..40usize), 1..20),
            (place, flipped) in any::<(prop::sample::Index, u8)>(),
        ) {
            let text: Vec<u8> = runs.iter().flat_map(|(run, times)| run.repeat(*times)).collect();
            let (mut packed, mut ours, mut theirs) = (vec![0; 2 * text.len() + 64], Vec::new(), text.clone());
            let packed_len = lzf_rust::compress(&text, &mut packed).unwrap();
            packed.truncate(packed_len);
            assert_eq!((expand(&packed, text.len(), &mut ours), &ours), (Some(()), &text));
            *place.get_mut(&mut packed) ^= flipped;
            let is_whole = lzf_rust::decompress(&packed, &mut theirs).is_ok_and(|len| len == text.len());
            assert_eq!(expand(&packed, text.len(), &mut ours).map(|()| ours), is_whole.then_some(theirs));
        }
    }
}
