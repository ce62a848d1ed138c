//! The Z and Hilbert curves.

/// The most keys that a curve runs through.
pub const MAX_KEYS: usize = 8;

/// A way to put points in one order that keeps near points near.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, serde::Serialize, serde::Deserialize)]
pub enum Curve {
    /// Interleaves the keys' bits, the first key's highest.
    Z,
    /// Like Z, but turned at every level so that it never jumps.
    Hilbert,
}

impl Curve {
    /// How many of each key's leading bits fit in a position.
    pub fn bits_per_key(keys: usize) -> u32 {
        (64 / keys.max(2)) as u32
    }

    /// Each row's position on the curve. `keys` holds one to [`MAX_KEYS`] columns of equal length.
    pub fn positions(self, keys: &[&[u32]]) -> Vec<u64> {
        // Small enough that all keys of a block stay in the first-level cache.
        const BLOCK: usize = 512;
        let bits = Self::bits_per_key(keys.len());
        let spread = spread_table(keys.len());
        let mut positions = vec![0; keys.first().map_or(0, |key| key.len())];
        let mut block = vec![[0; BLOCK]; keys.len()];
        for (index, out) in positions.chunks_mut(BLOCK).enumerate() {
            for (column, key) in block.iter_mut().zip(keys) {
                column.iter_mut().zip(&key[index * BLOCK..]).for_each(|(slot, id)| *slot = id >> (32 - bits));
            }
            if self == Self::Hilbert {
                hilbert_transpose(&mut block, bits);
            }
            for (place, column) in block.iter().rev().enumerate() {
                for byte in 0..bits.div_ceil(8) as usize {
                    let shift = 8 * byte * keys.len() + place;
                    for (position, id) in out.iter_mut().zip(column) {
                        *position |= spread[usize::from((id >> (8 * byte)) as u8)] << shift;
                    }
                }
            }
        }
        positions
    }
}

/// Each byte with its bits moved `stride` apart.
fn spread_table(stride: usize) -> [u64; 256] {
    std::array::from_fn(|byte| (0..8).map(|bit| ((byte as u64 >> bit) & 1) << (bit * stride.min(MAX_KEYS))).sum())
}

/// Turns coordinates into the digits of their Hilbert index, which then interleave like Z's. This is Skilling's
/// method, written by column and without branches so that it vectorises.
fn hilbert_transpose<const N: usize>(keys: &mut [[u32; N]], bits: u32) {
    let Some((first, others)) = keys.split_first_mut() else { return };
    let all_if_set = |value: u32, bit: u32| ((value >> bit) & 1).wrapping_neg();
    for bit in (1..bits).rev() {
        let low = (1 << bit) - 1;
        first.iter_mut().for_each(|x| *x ^= low & all_if_set(*x, bit));
        for other in others.iter_mut() {
            for (x, y) in first.iter_mut().zip(other) {
                let invert = all_if_set(*y, bit);
                let exchange = (*x ^ *y) & low & !invert;
                *x ^= (low & invert) | exchange;
                *y ^= exchange;
            }
        }
    }
    let mut running = *first;
    for other in others.iter_mut() {
        running.iter_mut().zip(other.iter()).for_each(|(sum, y)| *sum ^= y);
        *other = running;
    }
    let correction = running.map(|last| [1, 2, 4, 8, 16].iter().fold(last >> 1, |sum, shift| sum ^ (sum >> shift)));
    for key in keys {
        key.iter_mut().zip(&correction).for_each(|(x, correction)| *x ^= correction);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn positions(curve: Curve, keys: &[Vec<u32>]) -> Vec<u64> {
        curve.positions(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    #[test]
    fn z_equals_interleaving_bit_by_bit() {
        let mut rng = StdRng::seed_from_u64(2);
        for count in 1..=MAX_KEYS {
            let keys: Vec<Vec<u32>> = (0..count).map(|_| (0..700).map(|_| rng.random()).collect()).collect();
            let plain = (0..700).map(|row| {
                let bits =
                    (0..Curve::bits_per_key(count)).flat_map(|bit| keys.iter().map(move |k| k[row] << bit >> 31));
                bits.fold(0, |z, bit| z << 1 | u64::from(bit))
            });
            assert_eq!(positions(Curve::Z, &keys), plain.collect::<Vec<_>>());
        }
    }

    #[test]
    fn hilbert_steps_from_each_cell_to_a_neighbour() {
        for (count, bits) in [(1, 6), (2, 5), (3, 4), (5, 2), (8, 1)] {
            let cells = 1u32 << (count * bits);
            let digit = |cell: u32, key: u32| (cell >> (key * bits)) & ((1 << bits) - 1);
            let keys: Vec<Vec<u32>> =
                (0..count).map(|key| (0..cells).map(|cell| digit(cell, key) << (32 - bits)).collect()).collect();
            let positions = positions(Curve::Hilbert, &keys);
            let mut path: Vec<u32> = (0..cells).collect();
            path.sort_by_key(|&cell| positions[cell as usize]);
            for step in path.windows(2) {
                assert_eq!((0..count).map(|key| digit(step[0], key).abs_diff(digit(step[1], key))).sum::<u32>(), 1);
            }
        }
    }
}
