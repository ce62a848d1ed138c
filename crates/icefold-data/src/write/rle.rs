//! Parquet's hybrid of run-length encoding and bit-packing.
//!
//! The parquet crate's encoder takes one value at a time. Having them all, this one packs eight at a step.

/// The most groups of eight whose header is one byte.
const MAX_PACKED_GROUPS: usize = 63;

/// Appends `values`, which all fit in `width` bits, from 1 to 32.
pub(super) fn encode(values: &[u32], width: u8, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => encode_width::<$width>(values, out),)*
                _ => encode_width::<32>(values, out),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
}

/// The width that [`encode`] uses for codes below `entries`.
pub(super) fn width_for(entries: usize) -> u8 {
    match (usize::BITS - entries.saturating_sub(1).leading_zeros()) as u8 {
        width @ ..=20 => width.max(1),
        _ => 32,
    }
}

/// Appends `count` times the same value.
pub(super) fn run(value: u32, count: usize, width: u8, out: &mut Vec<u8>) {
    let mut header = count << 1;
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
    out.extend_from_slice(&value.to_le_bytes()[..usize::from(width.div_ceil(8))]);
}

fn encode_width<const WIDTH: usize>(values: &[u32], out: &mut Vec<u8>) {
    // A shorter run saves less than the headers that it adds.
    let min_run = (32 / WIDTH).max(8);
    let mut packed_from = 0;
    let mut at = 0;
    while let Some(group) = values[at..].first_chunk::<8>() {
        if group.iter().fold(0, |differences, value| differences | (value ^ group[0])) == 0 {
            let whole = values[at..].as_chunks::<8>().0.iter().take_while(|next| *next == group).count() * 8;
            let length = whole + values[at + whole..].iter().take_while(|&&value| value == group[0]).count();
            if length >= min_run {
                pack::<WIDTH>(&values[packed_from..at], out);
                run(group[0], length, WIDTH as u8, out);
                at += length;
                packed_from = at;
                continue;
            }
        }
        at += 8;
    }
    pack::<WIDTH>(&values[packed_from..], out);
}

/// Only the last values of a page may leave a group unfilled.
fn pack<const WIDTH: usize>(values: &[u32], out: &mut Vec<u8>) {
    for values in values.chunks(8 * MAX_PACKED_GROUPS) {
        let (groups, rest) = values.as_chunks::<8>();
        out.push((values.len().div_ceil(8) << 1 | 1) as u8);
        let start = out.len();
        out.resize(start + groups.len() * WIDTH, 0);
        out[start..]
            .as_chunks_mut::<WIDTH>()
            .0
            .iter_mut()
            .zip(groups)
            .for_each(|(bytes, group)| *bytes = packed(group));
        if !rest.is_empty() {
            out.extend_from_slice(&packed::<WIDTH>(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))));
        }
    }
}

#[inline(always)]
fn packed<const WIDTH: usize>(group: &[u32; 8]) -> [u8; WIDTH] {
    let mut words = [0u64; 5];
    for (at, &value) in group.iter().enumerate() {
        let (word, shift) = (at * WIDTH / 64, at * WIDTH % 64);
        words[word] |= u64::from(value) << shift;
        if shift + WIDTH > 64 {
            words[word + 1] |= u64::from(value) >> (64 - shift);
        }
    }
    let words = words.map(u64::to_le_bytes);
    let mut bytes = [0; WIDTH];
    bytes.copy_from_slice(&words.as_flattened()[..WIDTH]);
    bytes
}

#[cfg(test)]
mod tests {
    use parquet::encodings::rle::RleDecoder;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_parquet_crate_decodes_what_is_encoded() {
        let mut rng = StdRng::seed_from_u64(7);
        for _ in 0..400 {
            let entries = 1usize << rng.random_range(0..=24);
            let (width, longest_run) = (width_for(entries), [1, 1, 12, 300][rng.random_range(0..4)]);
            let runs = (0..rng.random_range(1..1200 / longest_run))
                .map(|_| vec![rng.random_range(0..entries) as u32; rng.random_range(1..=longest_run)]);
            let values: Vec<u32> = runs.flatten().collect();
            let mut bytes = Vec::new();
            encode(&values, width, &mut bytes);

            let (mut decoder, mut decoded) = (RleDecoder::new(width), vec![0u32; values.len()]);
            decoder.set_data(bytes.into()).unwrap();
            assert_eq!(decoder.get_batch(&mut decoded).unwrap(), values.len());
            assert_eq!(decoded, values);
        }
    }
}
