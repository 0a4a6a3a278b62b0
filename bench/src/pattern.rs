//! What a message holds: every byte follows from a tag, which is also its first word.
//!
//! A 64-byte line is one pair of words four times over, and each line's pair differs from the one
//! before. So stale, torn and shifted data all show, while writing and checking take only a few
//! vector instructions a line. The vectors are explicit, because the compiler's own choice differed
//! from one contestant's loop to the next.

use bytemuck::cast;
use wide::u64x2;

/// The shortest message: just its tag.
pub const MIN_LEN: usize = 8;

const LINE: usize = 64;
const LINE_STEP: u64x2 = u64x2::from_array([0x9e37_79b9_7f4a_7c15, 0xc2b2_ae3d_27d4_eb4f]);

/// Writes every byte of the message that `tag` stands for.
#[inline(always)]
pub fn fill(message: &mut [u8], tag: u64) {
    let (lines, rest) = message.as_chunks_mut::<LINE>();
    let mut pair = first_pair(tag);
    for line in lines {
        *line = line_of(pair);
        pair += LINE_STEP;
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&line_of(pair)[..rest.len()]);
    }
}

/// Reads every byte of a message, and returns its tag if all are as [`fill`] wrote them.
#[inline(always)]
pub fn check(message: &[u8]) -> Option<u64> {
    let tag = u64::from_ne_bytes(*message.first_chunk()?);
    let (lines, rest) = message.as_chunks::<LINE>();
    let mut pair = first_pair(tag);
    let mut wrong_bits = u64x2::ZERO;
    for line in lines {
        let [a, b, c, d]: [u64x2; 4] = cast(*line);
        wrong_bits |= (a ^ pair) | (b ^ pair) | (c ^ pair) | (d ^ pair);
        pair += LINE_STEP;
    }
    (wrong_bits == u64x2::ZERO && (rest.is_empty() || line_of(pair).starts_with(rest)))
        .then_some(tag)
}

#[inline(always)]
fn first_pair(tag: u64) -> u64x2 {
    u64x2::splat(tag) ^ u64x2::from_array([0, !0])
}

#[inline(always)]
fn line_of(pair: u64x2) -> [u8; LINE] {
    cast([pair; 4])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_changes_the_answer() {
        for len in [MIN_LEN, 9, 63, 64, 65, 128, 1001] {
            let mut message = vec![0; len];
            fill(&mut message, 77);
            assert_eq!(check(&message), Some(77));
            for index in 0..len {
                message[index] ^= 0x10;
                assert_ne!(check(&message), Some(77), "byte {index} of {len}");
                message[index] ^= 0x10;
            }
        }
    }

    #[test]
    fn a_message_too_short_for_a_tag_is_refused() {
        assert_eq!(check(&[0; MIN_LEN - 1]), None);
    }
}
