//! The columns that rows are arranged by.

use iceberg::spec::{NestedFieldRef, Transform};
use icefold_base::bail;
use icefold_curve::MAX_KEYS;
use icefold_sql::ast::Name;
use icefold_table::schema::ColumnPath;

/// One to eight distinct primitive columns.
pub(crate) fn key_columns<'a>(
    fields: &[NestedFieldRef],
    names: impl IntoIterator<Item = &'a Name>,
) -> icefold_base::Result<Vec<ColumnPath>> {
    let columns = names.into_iter().map(|name| ColumnPath::by_name(fields, &name.0)).collect::<Result<Vec<_>, _>>()?;
    check_keys(&Vec::from_iter(columns.iter().map(|column| (column, Transform::Identity))))?;
    Ok(columns)
}

pub(crate) fn check_keys(keys: &[(&ColumnPath, Transform)]) -> icefold_base::Result<()> {
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        bail!(Invalid, "there may be 1 to {MAX_KEYS} keys, and {} were given", keys.len());
    }
    if let Some(twice) = (1..keys.len()).find(|&at| keys[..at].contains(&keys[at])) {
        bail!(Invalid, "the key {} is given twice", keys[twice].0);
    }
    Ok(())
}
