//! The geometry of clustering: range ids, space-filling curves, and where files are cut.
//!
//! [`RangeIds`] turns a key of any type into evenly spread integers, [`Curve`] orders rows by them, and
//! [`Cutter`] divides rows into boxes, evenly or for some [`queries`]. Nothing here does I/O.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold) and makes no promise of a stable API.
//!
//! ```
//! use arrow::array::Int64Array;
//! use icefold_curve::RangeIds;
//!
//! let sample = Int64Array::from(vec![5, 1_000_000, 7, 6]);
//! let ids = RangeIds::from_sample(&sample, 1024)?.ids(&sample)?;
//! assert!(ids[0] < ids[3] && ids[3] < ids[2] && ids[2] < ids[1]);
//! # Ok::<(), arrow::error::ArrowError>(())
//! ```

pub mod buckets;
mod curve;
mod cut;
mod cutter;
mod estimate;
mod key;
mod outcome;
pub mod queries;
mod query_cuts;
mod range_ids;
mod sizing;
mod sort;

pub use curve::{Curve, MAX_KEYS};
pub use cut::{Cut, Points, Ties};
pub use cutter::Cutter;
pub use estimate::{Extent, best_share};
pub use outcome::Cuts;
pub use range_ids::{RangeIds, Span};
pub use sizing::Sizing;
pub use sort::{rank_bytes, sort_by_key};
