//! A primitive column, as plain values or as codes into a dictionary.

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::UInt32Type;
use icefold_base::Result;
use icefold_table::schema::flatten;

use super::values::pick;
use super::{Limits, Physical, Values, intern};

#[derive(Debug, Clone)]
pub(crate) struct Flat {
    pub(crate) physical: Physical,
    /// One for each row if there are no codes. A null row has some value too.
    pub(crate) values: Values,
    pub(crate) codes: Option<Codes>,
    pub(crate) nulls: Option<NullBuffer>,
    /// Whether the values are distinct and ascending, so that codes compare as their values do.
    pub(crate) is_ordered: bool,
    /// Whether the values are the column's shared dictionary, which is counted apart and never copied.
    pub(crate) is_shared: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Codes {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
}

/// Evaluates `$body` with `$slice` bound to the codes, whatever their width.
macro_rules! with_codes {
    ($codes:expr, $slice:ident => $body:expr) => {
        match $codes {
            Codes::U8($slice) => $body,
            Codes::U16($slice) => $body,
            Codes::U32($slice) => $body,
        }
    };
}

/// Makes the narrowest codes for `$entries` values, evaluating `$body` to a `Vec` with `$code` as their type.
macro_rules! narrowest {
    ($entries:expr, $code:ident => $body:expr) => {
        match $entries {
            ..=0x100 => {
                type $code = u8;
                Codes::U8($body.into())
            }
            0x101..=0x1_0000 => {
                type $code = u16;
                Codes::U16($body.into())
            }
            _ => {
                type $code = u32;
                Codes::U32($body.into())
            }
        }
    };
}

#[inline]
fn indexes<T: Copy + Into<u64>>(codes: &[T]) -> impl ExactSizeIterator<Item = usize> + Clone {
    codes.iter().map(|&code| code.into() as usize)
}

impl Codes {
    /// The narrowest for so many `entries`.
    pub(super) fn new(codes: impl Iterator<Item = u32>, entries: usize) -> Self {
        narrowest!(entries, Code => Vec::from_iter(codes.map(|code| code as Code)))
    }

    /// The bytes of each.
    pub(super) fn width(&self) -> usize {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::U32(_) => 4,
        }
    }
}

impl Flat {
    pub(crate) fn new(array: &ArrayRef, physical: Physical) -> Result<Self> {
        let plain = |array: &ArrayRef| {
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
            Ok(Self::unordered(physical, Values::new(array, physical)?, None, nulls))
        };
        let Some(dictionary) = array.as_dictionary_opt::<UInt32Type>() else { return plain(&flatten(array)?) };
        let (keys, values) = (dictionary.keys(), dictionary.values());
        if values.len() == keys.len()
            && keys.null_count() == 0
            && keys.values().iter().zip(0..).all(|(&key, row)| key == row)
        {
            return plain(values);
        }
        if values.is_empty() {
            return plain(&flatten(array)?);
        }
        // Arrow lets a null row have any key.
        let last = values.len() as u32 - 1;
        let codes =
            narrowest!(values.len(), Code => Vec::from_iter(keys.values().iter().map(|&key| key.min(last) as Code)));
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Self::unordered(physical, Values::new(values, physical)?, Some(codes), nulls).compacted()
    }

    fn unordered(physical: Physical, values: Values, codes: Option<Codes>, nulls: Option<NullBuffer>) -> Self {
        Self { physical, values, codes, nulls, is_ordered: false, is_shared: false }
    }

    /// The rows of `pieces` as codes into a shared dictionary that is still growing. They can only be packed.
    pub(super) fn by_arrival(pieces: &[&Self], codes: Codes) -> Self {
        let (values, nulls) = (Values::Narrow(Vec::new().into()), joined_nulls(pieces.iter().copied()));
        Self { is_shared: true, ..Self::unordered(pieces[0].physical, values, Some(codes), nulls) }
    }

    /// Adds each row's new code to `out`. `look_up` is given the places of the values in use, and puts their codes there.
    pub(super) fn recode(&self, out: &mut Vec<u32>, look_up: impl FnOnce(&mut [u32]) -> Option<()>) -> Option<()> {
        let (start, all) = (out.len(), 0..self.values.len() as u32);
        let Some(codes) = &self.codes else {
            out.extend(all);
            return look_up(&mut out[start..]);
        };
        let mut recoding = Vec::from_iter(all.clone());
        // Looking up a few values that no row has costs less than finding out which those are.
        if 16 * self.values.len() <= self.len() {
            look_up(&mut recoding)?;
        } else {
            let mut is_used = vec![false; self.values.len()];
            with_codes!(codes, codes => indexes(codes).for_each(|code| is_used[code] = true));
            let used = || all.clone().filter(|&place| is_used[place as usize]);
            let mut found = Vec::from_iter(used());
            look_up(&mut found)?;
            used().zip(found).for_each(|(place, code)| recoding[place as usize] = code);
        }
        with_codes!(codes, codes => out.extend(indexes(codes).map(|code| recoding[code])));
        Some(())
    }

    /// Adds to each row's weight the bytes of its text. Rows that have one code share those.
    pub(super) fn weigh(&self, weights: &mut [u32]) {
        let (Values::Bytes(values), false) = (&self.values, self.is_shared) else { return };
        let lengths = values.offsets().lengths().map(|length| length as u32);
        let add = |(weight, more): (&mut u32, u32)| *weight = weight.saturating_add(more);
        let Some(codes) = &self.codes else { return weights.iter_mut().zip(lengths).for_each(add) };
        let mut shares = vec![0u32; values.len()];
        with_codes!(codes, codes => indexes(codes).for_each(|code| shares[code] += 1));
        shares.iter_mut().zip(lengths).for_each(|(share, length)| *share = length / (*share).max(1));
        with_codes!(codes, codes => weights.iter_mut().zip(indexes(codes).map(|code| shares[code])).for_each(add));
    }

    pub(crate) fn len(&self) -> usize {
        self.codes.as_ref().map_or(self.values.len(), |codes| with_codes!(codes, codes => codes.len()))
    }

    pub(crate) fn bytes(&self) -> usize {
        let codes = self.codes.as_ref().map_or(0, |codes| with_codes!(codes, codes => codes.inner().len()));
        let values = if self.is_shared { 0 } else { self.values.bytes() };
        values + codes + self.nulls.as_ref().map_or(0, |nulls| nulls.len() / 8)
    }

    /// The size without codes.
    fn plain_bytes(&self) -> usize {
        self.codes
            .as_ref()
            .map_or(self.values.bytes(), |codes| with_codes!(codes, codes => self.values.bytes_of(indexes(codes))))
    }

    /// Each row's own value.
    pub(crate) fn plain_values(&self) -> Result<Values> {
        self.codes
            .as_ref()
            .map_or(Ok(self.values.clone()), |codes| with_codes!(codes, codes => self.values.gather(indexes(codes))))
    }

    /// Lets go of a dictionary that is larger than the rows that use it.
    fn compacted(self) -> Result<Self> {
        let has_own_dictionary = self.codes.is_some() && !self.is_shared;
        if has_own_dictionary && self.values.len() >= self.len() && self.plain_bytes() <= self.bytes() {
            return Ok(Self { values: self.plain_values()?, codes: None, is_ordered: false, ..self });
        }
        Ok(self)
    }

    pub(crate) fn nulls_of(&self, rows: &[u32]) -> Option<NullBuffer> {
        let nulls = self.nulls.as_ref()?;
        let gathered = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize)));
        (gathered.null_count() > 0).then_some(gathered)
    }

    /// The codes of `rows`, if there are codes.
    #[allow(clippy::useless_conversion, reason = "the same expression serves every width")]
    pub(crate) fn codes_of(&self, rows: &[u32]) -> Option<Vec<u32>> {
        Some(with_codes!(self.codes.as_ref()?, codes => {
            let codes = &codes[..];
            rows.iter().map(|&row| u32::from(codes[row as usize])).collect()
        }))
    }

    pub(crate) fn gather(&self, rows: &[u32]) -> Result<Self> {
        let (values, codes) = match &self.codes {
            None => (self.values.gather(indexes(rows))?, None),
            Some(Codes::U8(codes)) => (self.values.clone(), Some(Codes::U8(pick(codes, indexes(rows)).into()))),
            Some(Codes::U16(codes)) => (self.values.clone(), Some(Codes::U16(pick(codes, indexes(rows)).into()))),
            Some(Codes::U32(codes)) => (self.values.clone(), Some(Codes::U32(pick(codes, indexes(rows)).into()))),
        };
        Self { values, codes, nulls: self.nulls_of(rows), ..*self }.compacted()
    }

    pub(crate) fn slice(&self, start: usize, length: usize) -> Self {
        let (values, codes) = match &self.codes {
            None => (self.values.slice(start, length), None),
            Some(Codes::U8(codes)) => (self.values.clone(), Some(Codes::U8(codes.slice(start, length)))),
            Some(Codes::U16(codes)) => (self.values.clone(), Some(Codes::U16(codes.slice(start, length)))),
            Some(Codes::U32(codes)) => (self.values.clone(), Some(Codes::U32(codes.slice(start, length)))),
        };
        Self { values, codes, nulls: self.nulls.as_ref().map(|nulls| nulls.slice(start, length)), ..*self }
    }

    /// Joins one or more pieces, with one ordered dictionary if that stays within `limits`.
    pub(super) fn unify(pieces: Vec<Self>, limits: Option<Limits>) -> Result<Self> {
        if let [only] = &pieces[..]
            && (only.is_ordered || limits.is_none())
        {
            return Ok(only.clone());
        }
        let (physical, rows) = (pieces[0].physical, pieces.iter().map(Self::len).sum());
        let nulls = joined_nulls(pieces.iter());
        if pieces.iter().all(|piece| piece.is_shared) {
            let codes = narrowest!(pieces[0].values.len(), Code => {
                let mut codes: Vec<Code> = Vec::with_capacity(rows);
                for own in pieces.iter().filter_map(|piece| piece.codes.as_ref()) {
                    with_codes!(own, own => codes.extend(indexes(own).map(|code| code as Code)));
                }
                codes
            });
            return Ok(Self { codes: Some(codes), nulls, ..pieces[0].clone() });
        }

        let mut sources = Vec::from_iter(pieces.iter().find(|piece| piece.is_shared).map(|piece| &piece.values));
        let mut source_of = Vec::new();
        for piece in &pieces {
            if piece.is_shared {
                source_of.push(0);
                continue;
            }
            // The batches of one row group share its dictionary.
            let recent = sources.iter().rev().take(8).position(|source| source.is_same(&piece.values));
            sources.extend(recent.is_none().then_some(&piece.values));
            source_of.push(sources.len() - 1 - recent.unwrap_or(0));
        }
        let interned = limits.map(|limits| intern(&sources, physical, rows, limits)).transpose()?.flatten();
        let is_ordered = interned.is_some();
        let shared_bytes = pieces.iter().find(|piece| piece.is_shared).map_or(0, |piece| piece.values.bytes());
        let (values, recodings) = match interned {
            Some(interned) => interned,
            None if pieces.iter().map(Self::plain_bytes).sum::<usize>()
                <= pieces.iter().map(Self::bytes).sum::<usize>() / 3 * 4 + 2 * rows + shared_bytes =>
            {
                let plain = pieces.iter().map(Self::plain_values).collect::<Result<Vec<_>>>()?;
                return Ok(Self::unordered(physical, Values::concat(&Vec::from_iter(&plain))?, None, nulls));
            }
            None => {
                let mut next = 0..;
                (
                    Values::concat(&sources)?,
                    sources.iter().map(|source| next.by_ref().take(source.len()).collect()).collect(),
                )
            }
        };
        let codes = narrowest!(values.len(), Code => {
            let mut codes: Vec<Code> = Vec::with_capacity(rows);
            for (piece, &source) in pieces.iter().zip(&source_of) {
                let recoding: &[u32] = &recodings[source];
                match &piece.codes {
                    Some(own) => with_codes!(own, own => codes.extend(indexes(own).map(|code| recoding[code] as Code))),
                    None => codes.extend(recoding.iter().map(|&code| code as Code)),
                }
            }
            codes
        });
        Ok(Self { physical, values, codes: Some(codes), nulls, is_ordered, is_shared: false })
    }
}

/// The values that `codes` use, in the same order, with `codes` renumbered to match.
pub(crate) fn keep_used(values: &Values, codes: &mut [u32]) -> Result<Values> {
    if values.len() <= 8 * codes.len() {
        let mut places = vec![0u32; values.len()];
        for some in codes.chunks(4 * values.len() + 1024) {
            some.iter().for_each(|&code| places[code as usize] = 1);
            // The first rows use up most small dictionaries.
            if places.iter().all(|&is_used| is_used == 1) {
                return Ok(values.clone());
            }
        }
        let used: Vec<usize> = (0..places.len()).filter(|&code| places[code] == 1).collect();
        used.iter().zip(0..).for_each(|(&code, place)| places[code] = place);
        codes.iter_mut().for_each(|code| *code = places[*code as usize]);
        return values.gather(used.iter().copied());
    }
    // For a dictionary much larger than the row group, a bit for each entry keeps the work near the number of rows.
    let mut words = vec![0u64; values.len().div_ceil(64)];
    codes.iter().for_each(|&code| words[code as usize / 64] |= 1 << (code % 64));
    let (mut used, mut used_before) = (Vec::new(), Vec::with_capacity(words.len()));
    for (at, mut word) in words.iter().copied().enumerate() {
        used_before.push(used.len() as u32);
        while word != 0 {
            used.push(64 * at + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
    for code in codes {
        let word = *code as usize / 64;
        *code = used_before[word] + (words[word] & ((1 << (*code % 64)) - 1)).count_ones();
    }
    values.gather(used.iter().copied())
}

fn joined_nulls<'a>(pieces: impl Iterator<Item = &'a Flat>) -> Option<NullBuffer> {
    let mut nulls = NullBufferBuilder::new(0);
    pieces.for_each(|piece| match &piece.nulls {
        Some(own) => nulls.append_buffer(own),
        None => nulls.append_n_non_nulls(piece.len()),
    });
    nulls.finish()
}
