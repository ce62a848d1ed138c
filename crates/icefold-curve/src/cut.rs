//! A cut, and the sampled rows that it is chosen by.

/// A sample of a cell's rows.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Points {
    /// For each key, the rows' range ids.
    pub ids: Vec<Vec<u32>>,
    /// A number for each row that tells it from rows with the same id, such as its position.
    pub tiebreaks: Vec<u32>,
}

impl Points {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.tiebreaks.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.tiebreaks.is_empty()
    }

    /// At most `count` of the rows, evenly spaced.
    pub fn thinned(&self, count: usize) -> Self {
        let count = count.min(self.len());
        let some = |all: &Vec<u32>| (0..count).map(|at| all[at * all.len() / count]).collect();
        Self { ids: self.ids.iter().map(some).collect(), tiebreaks: some(&self.tiebreaks) }
    }

    /// The rows of each slab of `cut`.
    pub fn split(&self, cut: &Cut) -> Vec<Points> {
        let mut slabs = vec![Points { ids: vec![Vec::new(); self.ids.len()], tiebreaks: Vec::new() }; cut.slabs()];
        for (row, &tiebreak) in self.tiebreaks.iter().enumerate() {
            let slab = &mut slabs[cut.slab_of(self.ids[cut.key][row], tiebreak)];
            slab.ids.iter_mut().zip(&self.ids).for_each(|(to, from)| to.push(from[row]));
            slab.tiebreaks.push(tiebreak);
        }
        slabs
    }
}

/// A division of a cell into slabs along one key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Cut {
    /// The key that is cut.
    pub key: usize,
    /// Where each slab after the first begins.
    starts: Vec<u64>,
}

impl Cut {
    pub(crate) fn new(key: usize, starts: Vec<u64>) -> Self {
        Self { key, starts }
    }

    /// The number of slabs.
    pub fn slabs(&self) -> usize {
        self.starts.len() + 1
    }

    /// The slab of a row that has the range id `id` on [`Self::key`].
    #[inline]
    pub fn slab_of(&self, id: u32, tiebreak: u32) -> usize {
        let place = coordinate(id, tiebreak);
        match self.starts[..] {
            [only] => usize::from(only <= place),
            // Without a branch, which the processor could not predict.
            ref few @ [_, _, ..] if few.len() <= 8 => few.iter().map(|&start| usize::from(start <= place)).sum(),
            ref many => many.partition_point(|&start| start <= place),
        }
    }

    /// The slab of all rows whose range ids lie between these two, if that is one slab whatever their tiebreaks.
    pub(crate) fn only_slab(&self, (lowest, highest): (u32, u32)) -> Option<usize> {
        Some(self.slab_of(lowest, 0)).filter(|&slab| slab == self.slab_of(highest, u32::MAX))
    }
}

pub(crate) fn coordinate(id: u32, tiebreak: u32) -> u64 {
    u64::from(id) << 32 | u64::from(tiebreak)
}

/// Which rows of equal range id a cut may part, when it must to keep files near their size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ties {
    /// Any.
    Split,
    /// Only rows of equal value, so that the slabs are in order.
    SplitEqualValues,
    /// None.
    Keep,
}
