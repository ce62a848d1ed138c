//! Numbers in as few bits as their range needs.

use bitpacking::{BitPacker, BitPacker1x, BitPacker4x};

/// The numbers that are packed in one step, and then those of a smaller step for the rest.
const LONG: usize = BitPacker4x::BLOCK_LEN;
const SHORT: usize = BitPacker1x::BLOCK_LEN;

/// Appends `numbers`, and returns the bits that each takes.
pub(super) fn pack(mut numbers: Vec<u32>, out: &mut Vec<u8>) -> u8 {
    let width = (u32::BITS - numbers.iter().fold(0, |all, number| all | number).leading_zeros()) as u8;
    out.extend_from_slice(&(numbers.len() as u32).to_le_bytes());
    out.push(width);
    numbers.resize(numbers.len().next_multiple_of(SHORT), 0);
    let (mut at, (long, rest)) = (out.len(), numbers.as_chunks::<LONG>());
    out.resize(at + numbers.len() / 8 * usize::from(width), 0);
    let packer = BitPacker4x::new();
    long.iter().for_each(|some| at += packer.compress(some, &mut out[at..], width));
    rest.chunks(SHORT).for_each(|some| at += BitPacker1x.compress(some, &mut out[at..], width));
    width
}

/// Takes numbers off the front of `rest`.
pub(super) fn unpack(rest: &mut &[u8]) -> Option<Vec<u32>> {
    let count = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize;
    let width = *rest.split_off_first().filter(|&&width| width <= 32)?;
    let (mut at, packed) = (0, rest.split_off(..count.next_multiple_of(SHORT) / 8 * usize::from(width))?);
    let mut numbers = vec![0; count.next_multiple_of(SHORT)];
    if width > 0 {
        let (packer, (long, short)) = (BitPacker4x::new(), numbers.as_chunks_mut::<LONG>());
        long.iter_mut().for_each(|some| at += packer.decompress(&packed[at..], some, width));
        short.chunks_mut(SHORT).for_each(|some| at += BitPacker1x.decompress(&packed[at..], some, width));
    }
    numbers.truncate(count);
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_number_of_any_width_comes_back() {
        let mut rng = StdRng::seed_from_u64(1);
        for (width, count) in (0..=32).flat_map(|width| [0, 1, 31, 32, 128, 129, 700].map(|count| (width, count))) {
            let numbers = Vec::from_iter((0..count).map(|_| rng.random_range(0..1u64 << width) as u32));
            let mut bytes = Vec::new();
            assert!(pack(numbers.clone(), &mut bytes) <= width);
            let mut rest = &bytes[..];
            assert_eq!((unpack(&mut rest), rest.len()), (Some(numbers), 0));
        }
    }
}
