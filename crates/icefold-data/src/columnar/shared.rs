//! One dictionary for all packed rows of a column.
//!
//! A value is then hashed once, as its rows are packed. From there on they move as codes, and they come back with a
//! dictionary that is in order already.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::BinaryArray;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use icefold_base::resources::Budget;
use icefold_base::{Result, error};
use parking_lot::Mutex;

use super::flat::Codes;
use super::{Column, Flat, Limits, Physical, Values, intern};

/// Beyond this a number's code is as wide as the number.
const MAX_NUMBERS: usize = 1 << 16;
const MAX_STRINGS: usize = 1 << 19;
/// Where an entry ends, and its slot in the hash table or its place in the order.
const BYTES_PER_STRING: usize = 16;
/// A number in its list and in the hash table.
const BYTES_PER_NUMBER: usize = 32;

/// Grows until the first rows are read back.
#[derive(Debug)]
pub(crate) struct SharedDictionary {
    state: Mutex<State>,
    budget: Arc<Budget>,
    /// What the budget has been charged.
    charged: AtomicUsize,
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

/// The values in order of arrival: numbers, or else strings.
#[derive(Debug, Default)]
struct Entries {
    numbers: Vec<u64>,
    number_codes: HashMap<u64, u32>,
    bytes: Vec<u8>,
    ends: Vec<u32>,
    /// Half of each one's hash, and its code.
    string_codes: HashTable<(u32, u32)>,
    hasher: RandomState,
    is_full: bool,
}

/// The hash table takes bits from both ends of a hash.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn entry<'a>(bytes: &'a [u8], ends: &[u32], code: u32) -> &'a [u8] {
    let start = code.checked_sub(1).map_or(0, |before| ends[before as usize]);
    &bytes[start as usize..ends[code as usize] as usize]
}

impl Entries {
    fn len(&self) -> usize {
        self.numbers.len() + self.ends.len()
    }

    fn size(&self) -> usize {
        self.bytes.len() + BYTES_PER_STRING * self.ends.len() + BYTES_PER_NUMBER * self.numbers.len()
    }

    #[inline(always)]
    fn code_of_number(&mut self, value: u64, max_size: usize) -> Option<u32> {
        if let Some(&code) = self.number_codes.get(&value) {
            return Some(code);
        }
        if self.numbers.len() >= MAX_NUMBERS || self.size() >= max_size {
            return None;
        }
        self.number_codes.insert(value, self.numbers.len() as u32);
        self.numbers.push(value);
        Some(self.numbers.len() as u32 - 1)
    }

    fn code_of_string(&mut self, value: &[u8], hash: u32, max_size: usize) -> Option<u32> {
        let is_it = |own: &(u32, u32)| own.0 == hash && entry(&self.bytes, &self.ends, own.1) == value;
        if let Some(&(_, code)) = self.string_codes.find(widened(hash), is_it) {
            return Some(code);
        }
        if self.ends.len() >= MAX_STRINGS || self.size() + value.len() > max_size {
            return None;
        }
        let code = self.ends.len() as u32;
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        self.string_codes.insert_unique(widened(hash), (hash, code), |own| widened(own.0));
        Some(code)
    }

    /// Replaces each of some `places` in `strings` by its code. A lookup misses the cache at each of its steps, so each
    /// step is taken for many values, and the processor waits for them all at once.
    fn look_up_strings(&mut self, strings: &BinaryArray, places: &mut [u32], max_size: usize) -> Option<()> {
        const LANES: usize = 64;
        let (mut hashes, mut guesses) = ([0; LANES], [None; LANES]);
        for places in places.chunks_mut(LANES) {
            for (hash, &place) in hashes.iter_mut().zip(&*places) {
                *hash = self.hasher.hash_one(strings.value(place as usize)) as u32;
            }
            for (guess, &hash) in guesses.iter_mut().zip(&hashes[..places.len()]) {
                *guess = self.string_codes.find(widened(hash), |own| own.0 == hash).map(|own| own.1);
            }
            let known = guesses[..places.len()].iter().flatten().map(|&code| entry(&self.bytes, &self.ends, code));
            std::hint::black_box(
                known.fold(0, |all, known| all ^ known.first().unwrap_or(&0) ^ known.last().unwrap_or(&0)),
            );
            for ((place, &hash), guess) in places.iter_mut().zip(&hashes).zip(guesses) {
                let value = strings.value(*place as usize);
                *place = match guess.filter(|&code| entry(&self.bytes, &self.ends, code) == value) {
                    Some(code) => code,
                    None => self.code_of_string(value, hash, max_size)?,
                };
            }
        }
        Some(())
    }

    fn look_up(&mut self, values: &Values, places: &mut [u32], max_size: usize) -> Option<()> {
        let mut number = |place: &mut u32, bits: u64| self.code_of_number(bits, max_size).map(|code| *place = code);
        match values {
            Values::Narrow(all) => places.iter_mut().try_for_each(|place| number(place, all[*place as usize].into())),
            Values::Wide(all) => places.iter_mut().try_for_each(|place| number(place, all[*place as usize])),
            Values::Bytes(all) => self.look_up_strings(all, places, max_size),
        }
    }

    fn codes_of(&mut self, pieces: &[&Flat], max_size: usize) -> Option<Codes> {
        let mut codes = Vec::with_capacity(pieces.iter().map(|piece| piece.len()).sum());
        for piece in pieces {
            piece.recode(&mut codes, |places| self.look_up(&piece.values, places, max_size))?;
        }
        Some(Codes::new(codes.into_iter(), self.len()))
    }

    fn values(&self, physical: Physical) -> Result<Values> {
        Ok(match physical {
            Physical::Int32 | Physical::Float => Values::Narrow(self.numbers.iter().map(|&bits| bits as u32).collect()),
            Physical::Int64 | Physical::Double => Values::Wide(self.numbers.clone().into()),
            _ => Values::from_slices((0..self.ends.len() as u32).map(|code| entry(&self.bytes, &self.ends, code)))?,
        })
    }

    fn ordered(&self, physical: Physical) -> Result<Ordered> {
        let (values, mut places) =
            intern(&[&self.values(physical)?], physical, 2 * MAX_STRINGS, Limits { bytes: usize::MAX })?
                .ok_or_else(|| error!(Internal, "a shared dictionary is too large to order"))?;
        Ok(Ordered { values, places: places.swap_remove(0).into() })
    }
}

impl Drop for SharedDictionary {
    fn drop(&mut self) {
        self.budget.release_dictionary(*self.charged.get_mut());
    }
}

impl SharedDictionary {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        Self { state: Mutex::new(State::Growing(Entries::default())), budget: budget.clone(), charged: 0.into() }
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
            let ((in_all, left), charged) = (self.budget.room_for_dictionaries(), self.charged.load(Ordering::Relaxed));
            let codes = entries.codes_of(&flats, (charged + left).min(in_all / 3).min(1 << 30));
            // Values that hardly repeat would fill it, and for nothing.
            let rows: usize = flats.iter().map(|flat| flat.len()).sum();
            let codes = codes.filter(|_| charged > 0 || rows < 4096 || entries.len() < rows - rows / 256);
            if codes.is_none() && charged == 0 {
                *entries = Entries::default();
            }
            self.budget.hold_dictionary(entries.size() - charged);
            self.charged.store(entries.size(), Ordering::Relaxed);
            entries.is_full = codes.is_none();
            if let Some(codes) = codes {
                return Ok(Column::Flat(Flat::by_arrival(&flats, codes)));
            }
        }
        Column::unify(pieces, None)
    }

    /// As [`Self::join`], with a copy of the values, for a process that does not share them.
    pub(crate) fn join_with_values(&self, pieces: Vec<Column>) -> Result<Column> {
        Ok(match (self.join(pieces)?, &*self.state.lock()) {
            (Column::Flat(flat), State::Growing(entries)) if flat.is_shared => {
                Column::Flat(Flat { values: entries.values(flat.physical)?, is_shared: false, ..flat })
            }
            (joined, _) => joined,
        })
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
