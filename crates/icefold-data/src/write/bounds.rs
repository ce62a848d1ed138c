//! Which metrics a column gets, and how its bounds are shortened.

use iceberg::spec::PrimitiveType;
use icefold_base::Result;
use icefold_table::layout::Layout;
use icefold_table::manifest::ColumnStats;
use icefold_table::properties::Properties;
use icefold_table::transform::prefix;
use icefold_table::value::string_after;
use icefold_table::{TableVersion, uuid_order};

pub use crate::measured::{Bounds, Measured};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MetricsMode {
    None,
    Counts,
    Truncate(usize),
    Full,
    /// Bounds long enough to tell neighbouring files apart.
    Key,
}

/// The modes that a table's properties give its columns.
pub(super) struct MetricsModes<'a> {
    properties: Properties<'a>,
    default: Option<MetricsMode>,
    inferred_columns: usize,
    sorted: Vec<i32>,
    keys: Vec<i32>,
}

impl MetricsMode {
    pub(super) fn for_table<'a>(table: &'a TableVersion, layout: &Layout) -> Result<MetricsModes<'a>> {
        let properties = table.properties();
        // A table's own keys keep their bounds when something else is asked for, such as BINPACK.
        let own = Layout::of_table(table).unwrap_or(Layout::Packed);
        let order = table.metadata().default_sort_order().fields.iter();
        Ok(MetricsModes {
            properties,
            default: Self::from_property(properties, "write.metadata.metrics.default")?,
            inferred_columns: properties.number("write.metadata.metrics.max-inferred-column-defaults")?.unwrap_or(100),
            sorted: order.filter(|field| field.transform.preserves_order()).map(|field| field.source_id).collect(),
            keys: layout.columns().into_iter().chain(own.columns()).map(|column| column.id).collect(),
        })
    }

    fn from_property(properties: Properties<'_>, key: &str) -> Result<Option<Self>> {
        properties.parse(key, "none, counts, truncate(length) or full", |text| {
            match text.to_ascii_lowercase().as_str() {
                "none" => Some(Self::None),
                "counts" => Some(Self::Counts),
                "full" => Some(Self::Full),
                other => other
                    .strip_prefix("truncate(")?
                    .strip_suffix(')')?
                    .parse()
                    .ok()
                    .filter(|&n| n > 0)
                    .map(Self::Truncate),
            }
        })
    }

    pub(super) fn warning_for_key(self, name: &str, kind: Option<&PrimitiveType>) -> Option<String> {
        let fix = format!("set write.metadata.metrics.column.{name} to full");
        match (self, kind) {
            (Self::None | Self::Counts, _) => Some(format!(
                "the table's metrics mode leaves {name} without bounds, so no engine can skip files by it; {fix}"
            )),
            (Self::Truncate(length), Some(PrimitiveType::String | PrimitiveType::Binary)) => Some(format!(
                "the table's metrics mode cuts the bounds of {name} to {length}, so values that begin alike cannot be skipped; {fix}"
            )),
            _ => None,
        }
    }
}

impl MetricsModes<'_> {
    /// The mode of the leaf column that comes at `place` in the schema.
    pub(super) fn of(&self, id: i32, name: &str, place: usize) -> Result<MetricsMode> {
        let own = MetricsMode::from_property(self.properties, &format!("write.metadata.metrics.column.{name}"))?;
        Ok(own.unwrap_or(match self.default {
            Some(MetricsMode::None | MetricsMode::Counts) if self.sorted.contains(&id) => MetricsMode::Truncate(16),
            Some(default) => default,
            None if self.keys.contains(&id) => MetricsMode::Key,
            None if place < self.inferred_columns => MetricsMode::Truncate(16),
            None => MetricsMode::None,
        }))
    }
}

impl Bounds {
    pub(crate) fn include(&mut self, other: Self) {
        *self = match (std::mem::replace(self, Self::Empty), other) {
            (Self::Between(low, high), Self::Between(lower, higher)) => Self::Between(low.min(lower), high.max(higher)),
            (Self::Empty, either) | (either, Self::Empty) => either,
            _ => Self::Unknown,
        };
    }
}

impl Measured {
    /// What no rows measure.
    pub const NOTHING: Self = Self { size: 0, values: 0, nulls: Some(0), nans: Some(0), bounds: Bounds::Empty };

    /// Adds the measurements of more rows.
    pub fn include(&mut self, other: Self) {
        self.size += other.size;
        self.values += other.values;
        self.nulls = self.nulls.zip(other.nulls).map(|(own, more)| own + more);
        self.nans = self.nans.zip(other.nans).map(|(own, more)| own + more);
        self.bounds.include(other.bounds);
    }

    /// What the manifest is told.
    pub(super) fn stats(&self, id: i32, kind: Option<&PrimitiveType>, mode: MetricsMode) -> Option<ColumnStats> {
        let mut stats =
            (mode != MetricsMode::None).then(|| ColumnStats { id, size: Some(self.size), ..ColumnStats::default() })?;
        let Some(kind) = kind else { return Some(stats) };
        stats.values = Some(self.values);
        stats.nulls = self.nulls;
        stats.nans = self.nans.filter(|_| matches!(kind, PrimitiveType::Float | PrimitiveType::Double));
        let Bounds::Between(lower, upper) = &self.bounds else { return Some(stats) };
        let (lower, upper) = (lower.to_bytes(kind), upper.to_bytes(kind));
        let length = match mode {
            MetricsMode::None | MetricsMode::Counts => return Some(stats),
            _ if *kind == PrimitiveType::Uuid => {
                let safe = uuid_order::in_both_orders(&lower, &upper);
                (stats.lower, stats.upper) = safe.map(|[lower, upper]| (lower.into(), upper.into())).unzip();
                return Some(stats);
            }
            MetricsMode::Truncate(length) => length,
            MetricsMode::Full => usize::MAX,
            MetricsMode::Key => telling_length(&lower, &upper).max(128),
        };
        stats.lower = Some(lower_bound(&lower, kind, length).into());
        stats.upper = upper_bound(&upper, kind, length).map(Box::from);
        Some(stats)
    }
}

/// A length that keeps some of what follows the prefix that all values between two bounds share.
pub(super) fn telling_length(lower: &[u8], upper: &[u8]) -> usize {
    (lower.iter().zip(upper).take_while(|(a, b)| a == b).count() + 16).clamp(64, 4096)
}

pub(super) fn lower_bound<'a>(value: &'a [u8], kind: &PrimitiveType, length: usize) -> &'a [u8] {
    if matches!(kind, PrimitiveType::String | PrimitiveType::Binary) { prefix(value, length, kind) } else { value }
}

/// At most `length` units that are not below `value`, if there are such.
pub(super) fn upper_bound(value: &[u8], kind: &PrimitiveType, length: usize) -> Option<Vec<u8>> {
    let kept = lower_bound(value, kind, length);
    match kind {
        _ if kept.len() == value.len() => Some(value.to_vec()),
        PrimitiveType::String => string_after(std::str::from_utf8(kept).ok()?).map(String::into_bytes),
        _ => kept.iter().rposition(|&byte| byte < 0xFF).map(|last| [&kept[..last], &[kept[last] + 1]].concat()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_upper_bound_is_still_above() {
        let text =
            |value: &str, length| upper_bound(value.as_bytes(), &PrimitiveType::String, length).map(String::from_utf8);
        assert_eq!(text("été", 3), Some(Ok("été".into())));
        assert_eq!(text("étés", 3), Some(Ok("étê".into())));
        assert_eq!(text("\u{10FFFF}x", 1), None);
        assert_eq!(upper_bound(&[1, 0xFF, 7], &PrimitiveType::Binary, 2), Some(vec![2]));
        assert_eq!(upper_bound(&[0xFF, 7], &PrimitiveType::Binary, 1), None);
        assert_eq!(upper_bound(&[1, 2, 3], &PrimitiveType::Fixed(3), 1), Some(vec![1, 2, 3]));
    }
}
