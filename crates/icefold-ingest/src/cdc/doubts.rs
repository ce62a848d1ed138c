//! What a stream leaves open. Each is an error until the user says that it is meant.

use std::collections::BTreeSet;

use icefold_base::{Result, error, names};

/// A case in which applying a stream as it stands may lose, repeat or change rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// A tombstone follows no delete.
    Tombstones,
    /// A change finds no row, and its key may not be the source's.
    UnmatchedKeys,
    /// A null would replace a value, and may stand for one that did not change.
    Nulls,
    /// The events are of more than one table.
    SeveralTables,
    /// A file has new lines, though later files were applied.
    LateFiles,
    /// A file begins as one that was applied under another name or path.
    RepeatedFiles,
    /// Nothing shows any more whether the table was rolled back since its position.
    Position,
}

const NAMES: [(Doubt, &str); 7] = [
    (Doubt::Tombstones, "tombstones"),
    (Doubt::UnmatchedKeys, "unmatched-keys"),
    (Doubt::Nulls, "nulls"),
    (Doubt::SeveralTables, "several-tables"),
    (Doubt::LateFiles, "late-files"),
    (Doubt::RepeatedFiles, "repeated-files"),
    (Doubt::Position, "position"),
];

impl Doubt {
    /// How an error ends, to say how the user can go on regardless.
    pub(super) fn way_out(self) -> String {
        let name = NAMES.iter().find(|named| named.0 == self).map_or("", |named| named.1);
        format!("if that is as it should be, give accept => '{name}'")
    }
}

/// The doubts that the user has set aside.
#[derive(Debug, Clone, Default)]
pub struct Accepted(BTreeSet<Doubt>);

impl Accepted {
    /// From names that are separated by commas.
    pub fn parse(text: &str) -> Result<Self> {
        let named = |name: &str| {
            let (found, all) = (NAMES.iter().find(|own| own.1.eq_ignore_ascii_case(name)), NAMES.map(|own| own.1));
            let unknown =
                || error!(Invalid, "accept takes {}, and not '{name}'{}", all.join(", "), names::suggestion(name, all));
            found.map(|own| own.0).ok_or_else(unknown)
        };
        text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(named).collect::<Result<_>>().map(Self)
    }

    /// Whether `doubt` is one of them.
    pub fn has(&self, doubt: Doubt) -> bool {
        self.0.contains(&doubt)
    }
}
