//! How rows are arranged in files.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use iceberg::spec::{NullOrder, SortDirection, SortField, Transform};
use icefold_base::{Result, bail, error};
use icefold_curve::Curve;

use crate::TableVersion;
use crate::partition::Term;
use crate::schema::{ColumnPath, comparable_rows};
use crate::workload::Workload;

/// The table property that holds the `CLUSTER BY` keys: field ids, separated by commas.
pub const CLUSTER_KEYS: &str = "icefold.cluster-by.field-ids";
/// The table property that is `true` after `CLUSTER BY AUTO`.
pub const CLUSTER_AUTO: &str = "icefold.cluster-by.auto";
/// The table property that chooses the curve for the keys.
pub const CLUSTER_CURVE: &str = "icefold.cluster-by.curve";

/// The fingerprint of files whose rows are as they came.
pub const PACKED: &str = "p";

/// How rows are arranged in files.
#[derive(Debug, Clone, PartialEq)]
pub enum Layout {
    /// As they come.
    Packed,
    /// In the order of these keys, within and across files.
    Sorted(Vec<SortKey>),
    /// Each file a box in the space of these keys, its rows along the curve.
    Curve(Curve, Vec<ColumnPath>),
    /// Each file a box that is cut for the workload, on these of its columns.
    Auto(Arc<Workload>, Vec<ColumnPath>),
}

/// One key of an order.
#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    /// What is compared.
    pub term: Term,
    /// In which direction.
    pub options: SortOptions,
}

impl Layout {
    /// Whether the table says `CLUSTER BY AUTO`.
    pub fn is_auto(table: &TableVersion) -> Result<bool> {
        table.properties().flag(CLUSTER_AUTO, false)
    }

    /// The layout for the table's workload, if it has one that partitions do not serve already.
    pub fn of_workload(table: &TableVersion) -> Result<Option<Self>> {
        let Some(workload) = Workload::of(table)? else { return Ok(None) };
        let columns = workload.columns(table);
        Ok((!columns.iter().all(|own| table.is_partitioned_by(own))).then(|| Self::Auto(Arc::new(workload), columns)))
    }

    /// What the table asks for: its workload or its `CLUSTER BY` keys, else its sort order, else nothing.
    pub fn of_table(table: &TableVersion) -> Result<Self> {
        if Self::is_auto(table)? {
            return Self::of_workload(table)?.map_or_else(|| Self::of_sort_order(table), Ok);
        }
        let ids = |text: &str| text.split(',').map(|id| id.trim().parse().ok()).collect::<Option<Vec<i32>>>();
        let within_limit = |text: &str| ids(text).filter(|ids| ids.len() <= icefold_curve::MAX_KEYS);
        let curve = table.properties().choice(CLUSTER_CURVE, &[("zorder", Curve::Z), ("hilbert", Curve::Hilbert)])?;
        let Some(ids) = table.properties().parse(CLUSTER_KEYS, "one to eight field ids", within_limit)? else {
            return Self::of_sort_order(table);
        };
        // Another engine may have dropped a key, and the rest still serve.
        let keys: Vec<_> = ids.iter().filter_map(|&id| ColumnPath::by_id(table.fields(), id)).collect();
        if keys.is_empty() { Self::of_sort_order(table) } else { Ok(Self::Curve(curve, keys)) }
    }

    /// The table's sort order, if it has one.
    pub fn of_sort_order(table: &TableVersion) -> Result<Self> {
        let key = |field: &SortField| {
            let column = ColumnPath::by_id(table.fields(), field.source_id)
                .ok_or_else(|| error!(Unsupported, "the sort order of table {} has a dropped column", table.name()))?;
            if field.transform == Transform::Unknown {
                bail!(Unsupported, "the sort order of table {} has an unknown transform of {column}", table.name());
            }
            let descending = field.direction == SortDirection::Descending;
            let options = SortOptions { descending, nulls_first: field.null_order == NullOrder::First };
            Ok(SortKey { term: Term { column, transform: field.transform }, options })
        };
        let keys = table.metadata().default_sort_order().fields.iter().map(key).collect::<Result<Vec<_>>>()?;
        Ok(if keys.is_empty() { Self::Packed } else { Self::Sorted(keys) })
    }

    /// The key columns.
    pub fn columns(&self) -> Vec<&ColumnPath> {
        match self {
            Self::Packed => Vec::new(),
            Self::Sorted(keys) => keys.iter().map(|key| &key.term.column).collect(),
            Self::Curve(_, columns) | Self::Auto(_, columns) => columns.iter().collect(),
        }
    }

    /// The curve that rows follow. With one key that is plain sorting, which is exact where range ids are not.
    pub fn curve(&self) -> Option<Curve> {
        match self {
            Self::Curve(curve, columns) if columns.len() > 1 => Some(*curve),
            Self::Auto(_, columns) if columns.len() > 1 => Some(Curve::Z),
            _ => None,
        }
    }

    /// How many of the first [`Self::columns`] the curve runs through.
    pub fn curve_keys(&self) -> usize {
        match self {
            // Pages are too few to be told apart on more.
            Self::Auto(_, columns) => columns.len().min(3),
            _ => self.columns().len(),
        }
    }

    /// Whether a file whose name has `fingerprint` was cut for another version of the same workload.
    pub fn succeeds(&self, fingerprint: &str) -> bool {
        matches!(self, Self::Auto(..)) && fingerprint.starts_with('a')
    }

    /// What range ids are taken of, given the values of [`Self::columns`]: for a curve those, else one sort key.
    pub fn keys(&self, values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Sorted(keys) => {
                let terms = keys.iter().zip(values).map(|(key, values)| key.term.apply(values));
                Ok(vec![sort_key(&terms.collect::<Result<Vec<_>>>()?, |at| keys[at].options)?])
            }
            _ if self.curve().is_some() => Ok(values.to_vec()),
            _ => Ok(vec![sort_key(values, |_| SortOptions::default())?]),
        }
    }

    /// A short name that is the same for the same arrangement, whatever the columns are called. It is stored in
    /// file names, so it must never change.
    pub fn fingerprint(&self) -> String {
        let (letter, keys): (char, Vec<String>) = match self {
            Self::Packed => return PACKED.into(),
            Self::Auto(workload, _) => return format!("a{:08x}", workload.checksum()),
            Self::Sorted(keys) => {
                let spell = |SortKey { term, options }: &SortKey| {
                    format!("{}:{}:{}:{}", term.column.id, term.transform, options.descending, options.nulls_first)
                };
                ('s', keys.iter().map(spell).collect())
            }
            Self::Curve(curve, columns) => (
                if *curve == Curve::Z { 'z' } else { 'h' },
                columns.iter().map(|column| column.id.to_string()).collect(),
            ),
        };
        format!("{letter}{:08x}", crc32fast::hash(keys.join(",").as_bytes()))
    }

    /// The id of a sort order of the table, past or present, that equals this one, else 0 for unsorted.
    pub fn sort_order_id(&self, table: &TableVersion) -> i32 {
        let Self::Sorted(keys) = self else { return 0 };
        let same = |(field, key): (&SortField, &SortKey)| {
            (field.source_id, field.transform) == (key.term.column.id, key.term.transform)
                && (field.direction == SortDirection::Descending) == key.options.descending
                && (field.null_order == NullOrder::First) == key.options.nulls_first
        };
        let orders = table.metadata().sort_orders_iter();
        let equal = orders.filter(|order| order.fields.len() == keys.len() && order.fields.iter().zip(keys).all(same));
        equal.map(|order| order.order_id as i32).max().unwrap_or(0)
    }
}

/// One binary column that compares as `values` do.
pub fn sort_key(values: &[ArrayRef], options: impl Fn(usize) -> SortOptions) -> Result<ArrayRef> {
    Ok(Arc::new(comparable_rows(values, options)?.try_into_binary()?))
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |SortKey { term, options }: &SortKey| match term.transform {
            Transform::Identity => format!("{} {options}", term.column),
            transform => format!("{transform}({}) {options}", term.column),
        };
        let (name, keys): (_, Vec<String>) = match self {
            Self::Packed => return f.write_str("BINPACK"),
            Self::Auto(..) => return f.write_str("CLUSTER BY AUTO"),
            Self::Sorted(keys) => ("SORT", keys.iter().map(spell).collect()),
            Self::Curve(curve, columns) => (
                if *curve == Curve::Z { "ZORDER" } else { "HILBERT" },
                columns.iter().map(ToString::to_string).collect(),
            ),
        };
        write!(f, "{name} BY {}", keys.join(", "))
    }
}
