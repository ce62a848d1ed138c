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

/// The table property that holds the `CLUSTER BY` keys: field ids, separated by commas.
pub const CLUSTER_KEYS: &str = "icefold.cluster-by.field-ids";
/// The table property that chooses the curve for those keys.
pub const CLUSTER_CURVE: &str = "icefold.cluster-by.curve";

/// How rows are arranged in files.
#[derive(Debug, Clone, PartialEq)]
pub enum Layout {
    /// As they come.
    Packed,
    /// In the order of these keys, within and across files.
    Sorted(Vec<SortKey>),
    /// Each file a box in the space of these keys, its rows along the curve.
    Curve(Curve, Vec<ColumnPath>),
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
    /// What the table asks for: its `CLUSTER BY` keys, else its sort order, else nothing.
    pub fn of_table(table: &TableVersion) -> Result<Self> {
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
            Self::Curve(_, columns) => columns.iter().collect(),
        }
    }

    /// The curve that rows follow. With one key that is plain sorting, which is exact where range ids are not.
    pub fn curve(&self) -> Option<Curve> {
        match self {
            Self::Curve(curve, columns) if columns.len() > 1 => Some(*curve),
            _ => None,
        }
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
            Self::Packed => return "p".into(),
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
            Self::Sorted(keys) => ("SORT", keys.iter().map(spell).collect()),
            Self::Curve(curve, columns) => (
                if *curve == Curve::Z { "ZORDER" } else { "HILBERT" },
                columns.iter().map(ToString::to_string).collect(),
            ),
        };
        write!(f, "{name} BY {}", keys.join(", "))
    }
}
