//! Bounds of UUIDs, which have two orders.
//!
//! The specifications compare a UUID's bytes. Java compares its two halves as signed numbers, so a bound that is true
//! in one order can make a reader of the other skip live rows.

const SIGN: u128 = 1 << 127;
const LOW_SIGN: u128 = 1 << 63;
const LOW_HALF: u128 = u64::MAX as u128;

fn number(uuid: &[u8]) -> Option<u128> {
    uuid.try_into().ok().map(u128::from_be_bytes)
}

/// A number that orders UUIDs as Java does.
pub(crate) fn as_in_java(uuid: &[u8]) -> Option<u128> {
    Some(number(uuid)? ^ SIGN ^ LOW_SIGN)
}

/// Bounds that hold in both orders, for any values whose bytes lie between these. There are none across the sign.
pub fn in_both_orders(lower: &[u8], upper: &[u8]) -> Option<[Vec<u8>; 2]> {
    let (mut lower, mut upper) = (number(lower)?, number(upper)?);
    let side = lower & SIGN;
    // Values that share a bound's first half may lie beyond it for Java, so that bound moves past all of them.
    if lower ^ upper >= LOW_SIGN {
        if lower & LOW_SIGN == 0 {
            lower = (lower & !LOW_HALF).checked_sub(1)?;
        }
        if upper & LOW_SIGN != 0 {
            upper = (upper | LOW_HALF).checked_add(1)?;
        }
    }
    ([lower & SIGN, upper & SIGN] == [side; 2]).then(|| [lower, upper].map(|bound| bound.to_be_bytes().to_vec()))
}

/// Bounds of the bytes, given bounds that were taken in either order.
pub(crate) fn from_either_order(lower: &[u8], upper: &[u8]) -> Option<[Vec<u8>; 2]> {
    let (lower, upper) = (number(lower)?, number(upper)?);
    let widened = if lower ^ upper < LOW_SIGN { [lower, upper] } else { [lower & !LOW_HALF, upper | LOW_HALF] };
    (lower <= upper).then(|| widened.map(|bound| bound.to_be_bytes().to_vec()))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn bounds_hold_every_value_in_the_order_they_are_read_in() {
        let (mut rng, mut bounded) = (StdRng::seed_from_u64(1), 0);
        let halves = [0, 1, 7, i64::MAX as u64, 1 << 63, (1 << 63) + 5, u64::MAX];
        for _ in 0..5000 {
            let mut half = || u128::from(*halves.choose(&mut rng).unwrap());
            let mut values: [[u8; 16]; 3] = std::array::from_fn(|_| (half() << 64 | half()).to_be_bytes());
            let are_between = |values: &[[u8; 16]], [lower, upper]: &[Vec<u8>; 2], key: fn(&[u8]) -> Option<u128>| {
                values.iter().all(|value| key(lower) <= key(value) && key(value) <= key(upper))
            };
            values.sort();
            if let Some(bounds) = in_both_orders(&values[0], &values[2]) {
                assert!(are_between(&values, &bounds, number) && are_between(&values, &bounds, as_in_java));
                bounded += 1;
            }
            values.sort_by_key(|value| as_in_java(value));
            assert!(from_either_order(&values[0], &values[2]).is_none_or(|own| are_between(&values, &own, number)));
        }
        assert!(bounded > 300);
    }
}
