//! Where a run begins, and how it knows files that were applied under another name or path.

use std::io::BufRead;

use icefold_base::{Result, bail};
use icefold_commit::bookmark::Proof;
use icefold_storage::Input;
use icefold_table::Table;

use super::position::Mark;
use super::{Accepted, Doubt, Position, debezium};
use crate::text::Text;

/// A table's position in one source, and in its others.
#[derive(Debug)]
pub struct Resumed {
    /// Where this run begins.
    pub position: Position,
    /// What the table has stored for this source.
    pub stored: Option<String>,
    others: Vec<Position>,
}

/// Files that were applied, and that a file of another name or path must not repeat.
pub(super) struct AppliedElsewhere(Vec<Applied>);

struct Applied {
    /// `None` if it is this source.
    source: Option<String>,
    name: String,
    mark: Mark,
}

impl Resumed {
    /// The position in `source`, or else that in the source that it was `moved_from`. Both are absolute locations.
    pub async fn find(table: &Table, source: &str, moved_from: Option<&str>, accepted: &Accepted) -> Result<Self> {
        let stored = icefold_commit::bookmark::position(table, &Position::key(source))?.map(String::from);
        let origin = moved_from.filter(|_| stored.is_none()).unwrap_or(source);
        let key = Position::key(origin);
        let mut position = match icefold_commit::bookmark::position(table, &key)?.map(Position::parse).transpose()? {
            Some(position) if position.source == origin => position,
            Some(other) => bail!(Unsupported, "the table's position {key} is in {}; use another path", other.source),
            None if origin == source => Position::start(source),
            None => bail!(NotFound, "table {} has no position in {origin}", table.name()),
        };
        position.source = source.into();
        let (name, start_over) =
            (table.name(), format!("to apply {origin} from its start, UNSET TBLPROPERTIES ('{key}')"));
        match icefold_commit::bookmark::prove(table, &key).await? {
            Proof::Holds => {}
            Proof::Undone => {
                bail!(Invalid, "table {name} was rolled back past its position, which has expired; {start_over}")
            }
            Proof::Lost if accepted.has(Doubt::Position) => {}
            Proof::Lost => bail!(
                Invalid,
                "another engine has expired the history that would show whether table {name} was rolled back since \
                 its position; {start_over}; to go on from the position, {}",
                Doubt::Position.way_out()
            ),
        }
        let others = icefold_commit::bookmark::keys(table).into_iter().filter(|other| **other != key);
        let others = others
            .filter_map(|other| Position::parse(icefold_commit::bookmark::position(table, other).ok()??).ok())
            .collect();
        Ok(Self { position, stored, others })
    }

    pub(super) fn applied_elsewhere(&self) -> AppliedElsewhere {
        let here = self.position.files.iter().map(|own| (None, own));
        let of_others = self.others.iter().flat_map(|other| other.files.iter().map(|own| (Some(&other.source), own)));
        let applied = here.chain(of_others).filter(|(_, (_, mark))| mark.offset > 0);
        let owned = |(source, (name, mark)): (Option<&String>, (&String, &Mark))| Applied {
            source: source.cloned(),
            name: name.clone(),
            mark: mark.clone(),
        };
        AppliedElsewhere(applied.map(owned).collect())
    }
}

impl AppliedElsewhere {
    /// Fails if `input`, whose text `open` gives, is one of them. Only one of the same name or size is looked into.
    pub(super) fn check(&self, input: &Input, open: impl Fn() -> Result<Text>) -> Result<()> {
        let is_alike = |applied: &&Applied| {
            applied.mark.whole.is_some_and(|(size, _)| size == input.size)
                || applied.name.rsplit('/').next() == input.name.rsplit('/').next()
        };
        for Applied { source, name, mark } in self.0.iter().filter(is_alike) {
            // One tombstone looks like any other.
            let says_more = |line: std::io::Result<Vec<u8>>| line.is_ok_and(|line| !debezium::is_tombstone(&line));
            if mark.is_start_of(input, &mut open()?)? && open()?.split(b'\n').any(says_more) {
                let advice = match source {
                    Some(source) => format!("to go on from there, give moved_from => '{source}'"),
                    None => "give it its name back, or delete it".into(),
                };
                let (location, way_out) = (&input.location, Doubt::RepeatedFiles.way_out());
                bail!(Invalid, "{location} was applied already, as {name}; {advice}; {way_out}");
            }
        }
        Ok(())
    }
}
