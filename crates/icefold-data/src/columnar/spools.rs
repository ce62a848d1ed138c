//! Spools that share one budget, and move to disk when it is short.

use std::collections::BTreeMap;
use std::sync::Arc;

use icefold_base::Result;
use icefold_base::resources::Budget;

use super::{Chunk, Spool, Store};

pub(crate) struct Spools<K> {
    spools: BTreeMap<K, Spool>,
    loose_bytes: usize,
    budget: Arc<Budget>,
    store: Arc<Store>,
    has_spilled: bool,
}

impl<K: Ord + Send> Spools<K> {
    pub(crate) fn new(budget: &Arc<Budget>, store: Store) -> Self {
        let (budget, store) = (budget.clone(), Arc::new(store));
        Self { spools: BTreeMap::new(), loose_bytes: 0, budget, store, has_spilled: false }
    }

    pub(crate) fn push(&mut self, key: K, chunk: Chunk) {
        let spool = self.spools.entry(key).or_default();
        self.loose_bytes -= spool.loose_bytes();
        spool.push(chunk);
        self.loose_bytes += spool.loose_bytes();
    }

    pub(crate) fn remove(&mut self, key: &K) -> Spool {
        let spool = self.spools.remove(key).unwrap_or_default();
        self.loose_bytes -= spool.loose_bytes();
        spool
    }

    pub(crate) fn put_back(&mut self, key: K, spool: Spool) {
        self.loose_bytes += spool.loose_bytes();
        self.spools.insert(key, spool);
    }

    /// Spills the largest spools if together they exceed the budget.
    pub(crate) async fn make_room(&mut self) -> Result<()> {
        let room = self.budget.room_for(self.loose_bytes);
        if self.loose_bytes > room { self.spill_down_to(room / 4).await } else { Ok(()) }
    }

    async fn spill_down_to(&mut self, goal: usize) -> Result<()> {
        self.has_spilled = true;
        let run_bytes = (self.budget.room_for(0) / 12).min(64 << 20);
        let mut largest_first: Vec<&mut Spool> = self.spools.values_mut().collect();
        largest_first.sort_by_key(|spool| std::cmp::Reverse(spool.loose_bytes()));
        for spool in largest_first {
            if self.loose_bytes > goal {
                self.loose_bytes -= spool.loose_bytes();
                spool.spill(&self.store, run_bytes).await?;
            }
        }
        Ok(())
    }

    /// The spools, and whether they are on disk. If one of them is to have the whole budget, all are.
    pub(crate) async fn finish(mut self) -> Result<(BTreeMap<K, Spool>, bool)> {
        if self.has_spilled || self.spools.values().any(|spool| spool.excess(&self.budget) > 1.0) {
            self.spill_down_to(0).await?;
        }
        Ok((self.spools, self.has_spilled))
    }
}
