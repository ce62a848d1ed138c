//! What a group is rewritten for: as a whole, or as a step in the rewrite of a partition that is too large for that.

use std::collections::HashMap;
use std::sync::Arc;

use icefold_curve::buckets::KeyModel;
use icefold_table::manifest::DataFile;
use serde::{Deserialize, Serialize};

/// By path.
pub(super) type BucketsOfFiles = HashMap<Arc<str>, usize>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) enum Round {
    /// The group is all that is cut together.
    #[default]
    Only,
    /// Its rows are divided among the buckets of the whole partition. The files are a run of their own that is not
    /// settled, so a later statement takes them up if this one does not.
    Divide { model: Arc<KeyModel>, run: u64 },
    /// It is one of those buckets.
    Finish(Arc<KeyModel>),
}

/// The new files of a group, or of a task.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Outputs {
    pub(super) files: Vec<DataFile>,
    /// Each one's bucket, which counts after [`Round::Divide`].
    pub(super) buckets: BucketsOfFiles,
}

impl Round {
    /// The model of the whole partition, if the group is a part of one.
    pub(super) fn whole(&self) -> Option<&KeyModel> {
        match self {
            Self::Only => None,
            Self::Divide { model, .. } | Self::Finish(model) => Some(model),
        }
    }

    pub(super) fn divides(&self) -> bool {
        matches!(self, Self::Divide { .. })
    }
}
