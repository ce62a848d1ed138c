//! The table whose workload is learned, as logs name it and its columns.

use std::collections::HashMap;

use icefold_table::TableVersion;
use icefold_table::schema::ColumnPath;

use crate::outcome::Reason;

/// All names are in lower case.
pub(crate) struct Target {
    name: String,
    namespace: String,
    /// The outermost columns, in order.
    pub(super) fields: Vec<String>,
    /// By their names with dots.
    columns: HashMap<String, ColumnPath>,
}

/// What a name stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    This,
    /// A table of the same name in another namespace.
    Namesake,
    Other,
}

impl Naming {
    pub(super) fn require(self) -> Result<(), Reason> {
        match self {
            Self::This => Ok(()),
            Self::Namesake => Err(Reason::OtherNamespace),
            Self::Other => Err(Reason::OtherTable),
        }
    }
}

impl Target {
    pub(crate) fn new(table: &TableVersion) -> Self {
        let columns = ColumnPath::all(table.fields()).into_iter().map(|path| (path.to_string().to_lowercase(), path));
        Self {
            name: table.name().name.to_lowercase(),
            namespace: table.name().namespace.to_lowercase(),
            fields: table.fields().iter().map(|field| field.name.to_lowercase()).collect(),
            columns: columns.collect(),
        }
    }

    /// The catalog does not count, since each engine has its own name for it.
    pub(super) fn named_by(&self, parts: &[String], current: Option<&str>) -> Naming {
        let Some((_, before)) = parts.split_last().filter(|own| *own.0 == self.name) else { return Naming::Other };
        let namespace = if before.is_empty() { current.unwrap_or(&self.namespace).into() } else { before.join(".") };
        let ends_in = |long: &str, short: &str| {
            long.strip_suffix(short).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if ends_in(&namespace, &self.namespace) || ends_in(&self.namespace, &namespace) {
            Naming::This
        } else {
            Naming::Namesake
        }
    }

    pub(super) fn named_by_dots(&self, name: &str) -> Naming {
        self.named_by(&Vec::from_iter(name.to_lowercase().split('.').map(|part| part.trim_matches('`').into())), None)
    }

    /// The column with this name, which has dots if it is a struct's field.
    pub(super) fn column(&self, name: &str) -> Option<&ColumnPath> {
        self.columns.get(name).or_else(|| self.columns.get(&name.to_lowercase()))
    }
}
