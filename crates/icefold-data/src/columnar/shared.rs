//! One dictionary for all spilled rows of a column.
//!
//! A value is then hashed once, on its way to disk. However often its rows are divided and spilled again, they move
//! as codes, and they come back with a dictionary that is in order already.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use icefold_base::resources::Budget;
use icefold_base::{Result, error};
use parking_lot::Mutex;

use super::{Column, Flat, Limits, Physical, Values, intern};

/// Beyond this a number's code is as wide as the number.
const MAX_NUMBERS: usize = 1 << 16;
const MAX_STRINGS: usize = 1 << 19;
/// Where an entry ends, and its slot in the hash table or its place in the order.
const BYTES_PER_ENTRY: usize = 12;

/// Grows until the first rows are read back.
#[derive(Debug)]
pub(crate) struct SharedDictionary {
    state: Mutex<State>,
    budget: Arc<Budget>,
}

#[derive(Debug)]
enum State {
    Growing(Entries),
    Ordered(Ordered),
}

/// The values in ascending order.
#[derive(Debug, Clone)]
pub(super) struct Ordered {
    pub(super) values: Values,
    /// By order of arrival, each value's place.
    pub(super) places: Arc<[u32]>,
}

/// The values in order of arrival, numbers as their bytes.
#[derive(Debug, Default)]
struct Entries {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    codes: HashTable<u32>,
    hasher: RandomState,
    is_full: bool,
    /// What the budget has been charged.
    charged: usize,
}

fn entry<'a>(bytes: &'a [u8], ends: &[u32], code: u32) -> &'a [u8] {
    let start = code.checked_sub(1).map_or(0, |before| ends[before as usize]);
    &bytes[start as usize..ends[code as usize] as usize]
}

impl Entries {
    fn size(&self) -> usize {
        self.bytes.len() + BYTES_PER_ENTRY * self.ends.len()
    }

    #[inline]
    fn code_of(&mut self, value: &[u8], max_entries: usize, max_size: usize) -> Option<u32> {
        let hash = self.hasher.hash_one(value);
        if let Some(&code) = self.codes.find(hash, |&code| entry(&self.bytes, &self.ends, code) == value) {
            return Some(code);
        }
        if self.ends.len() >= max_entries || self.size() + value.len() > max_size {
            return None;
        }
        let code = self.ends.len() as u32;
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        self.codes.insert_unique(hash, code, |&code| self.hasher.hash_one(entry(&self.bytes, &self.ends, code)));
        Some(code)
    }

    fn codes_of(&mut self, pieces: &[&Flat], max_size: usize) -> Option<Vec<u32>> {
        let mut codes = Vec::with_capacity(pieces.iter().map(|piece| piece.len()).sum());
        for piece in pieces {
            match &piece.values {
                Values::Narrow(all) => {
                    piece.recode(&mut codes, |at| self.code_of(&all[at].to_ne_bytes(), MAX_NUMBERS, max_size))
                }
                Values::Wide(all) => {
                    piece.recode(&mut codes, |at| self.code_of(&all[at].to_ne_bytes(), MAX_NUMBERS, max_size))
                }
                Values::Bytes(all) => piece.recode(&mut codes, |at| self.code_of(all.value(at), MAX_STRINGS, max_size)),
            }?;
        }
        Some(codes)
    }

    fn ordered(&self, physical: Physical) -> Result<Ordered> {
        let values = match physical {
            Physical::Int32 | Physical::Float => {
                Values::Narrow(self.bytes.as_chunks().0.iter().map(|bytes| u32::from_ne_bytes(*bytes)).collect())
            }
            Physical::Int64 | Physical::Double => {
                Values::Wide(self.bytes.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)).collect())
            }
            _ => Values::from_slices((0..self.ends.len() as u32).map(|code| entry(&self.bytes, &self.ends, code)))?,
        };
        let (values, mut places) = intern(&[&values], physical, 2 * MAX_STRINGS, Limits { bytes: usize::MAX })?
            .ok_or_else(|| error!(Internal, "a shared dictionary is too large to order"))?;
        Ok(Ordered { values, places: places.swap_remove(0).into() })
    }
}

impl SharedDictionary {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        Self { state: Mutex::new(State::Growing(Entries::default())), budget: budget.clone() }
    }

    /// Joins `pieces`. They become codes in order of arrival if the dictionary can take their values.
    pub(super) fn join(&self, pieces: Vec<Column>) -> Result<Column> {
        let flats = Vec::from_iter(pieces.iter().filter_map(|piece| match piece {
            Column::Flat(flat) => Some(flat),
            Column::Arrow(_) => None,
        }));
        if let State::Growing(entries) = &mut *self.state.lock()
            && !entries.is_full
            && !flats.is_empty()
        {
            let (in_all, left) = self.budget.room_for_dictionaries();
            let codes = entries.codes_of(&flats, (entries.charged + left).min(in_all / 3).min(1 << 30));
            if codes.is_none() && entries.charged == 0 {
                *entries = Entries::default();
            }
            self.budget.hold_dictionary(entries.size() - entries.charged);
            (entries.charged, entries.is_full) = (entries.size(), codes.is_none());
            if let Some(codes) = codes {
                return Ok(Column::Flat(Flat::by_arrival(&flats, &codes, entries.ends.len())));
            }
        }
        Column::unify(pieces, None)
    }

    pub(super) fn ordered(&self, physical: Physical) -> Result<Ordered> {
        let mut state = self.state.lock();
        let ordered = match &*state {
            State::Ordered(ordered) => return Ok(ordered.clone()),
            State::Growing(entries) => entries.ordered(physical)?,
        };
        *state = State::Ordered(ordered.clone());
        Ok(ordered)
    }
}
