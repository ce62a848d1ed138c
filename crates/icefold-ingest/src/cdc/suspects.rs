//! Changes that may hold a stand-in which looks like any other value. Only the row that each finds can tell.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::SortOptions;
use arrow::row::Rows;
use foldhash::HashMap;
use futures::TryStreamExt;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_data::deletes;
use icefold_data::read::Reader;
use icefold_table::predicate::Predicate;
use icefold_table::scan::Split;
use icefold_table::schema::{Form, Strings, comparable_rows};
use icefold_table::{Table, Value};

use super::{Doubt, Events, Target};
use crate::text::at_line;

#[derive(Debug)]
pub(super) struct Suspect {
    /// Its place among the keys of its events.
    pub(super) key: usize,
    pub(super) line: u64,
    pub(super) reason: Reason,
}

#[derive(Debug)]
pub(super) enum Reason {
    /// It deletes, and this part of its key is what the connector sends for a column that it knows nothing of.
    BlankKey(String),
    /// It updates without saying what the row was, and this part of its key is a partition column that may have changed.
    MovedKey(String),
    /// It updates without saying what the row was, and the column at this place is null, as an unchanged one can be.
    Null(usize),
}

impl Reason {
    pub(super) const ADVICE: &str =
        "give only the source's primary key as the key, or set REPLICA IDENTITY FULL on the source table";
}

impl Suspect {
    /// Fails if the change would go wrong. `has_value` is `None` if its key has no row, and else looks at a column.
    fn judge(&self, events: &Events, target: &Target, has_value: Option<impl Fn(usize) -> bool>) -> Result<()> {
        let (advice, way_out) = (Reason::ADVICE, Doubt::UnmatchedKeys.way_out());
        let cause = match (&self.reason, has_value) {
            (Reason::BlankKey(column), None) => {
                format!("it deletes no row, and its {column} may stand in for the real one; {advice}; {way_out}")
            }
            (Reason::MovedKey(column), None) => format!(
                "it updates no row, and so may have changed {column}, which would leave the row there twice; \
                 {advice}; {way_out}"
            ),
            (&Reason::Null(place), Some(has_value)) if has_value(place) => format!(
                "its null would replace a value of {}, and is also what Debezium sends for a large one that did not \
                 change; set REPLICA IDENTITY FULL on the source table; {}",
                target.fields[place].name,
                Doubt::Nulls.way_out()
            ),
            _ => return Ok(()),
        };
        Err(at_line(&events.input, self.line, cause))
    }
}

/// Judges each suspect among `batch` by the change before it of the same key, or else by the table's row.
pub(super) async fn judge(batch: &[Events], target: &Target, table: &Table, resources: &Resources) -> Result<()> {
    if batch.iter().all(|events| events.suspects.is_empty()) {
        return Ok(());
    }
    let keys = batch.iter().map(|events| comparable(events.keys.columns())).collect::<Result<Vec<_>>>()?;
    let (mut latest, mut unseen) = (HashMap::<&[u8], (&Events, Option<usize>)>::default(), Vec::new());
    for (events, keys) in batch.iter().zip(&keys) {
        let (mut suspects, mut rows) = (events.suspects.iter().peekable(), 0..);
        for (place, key) in keys.iter().enumerate() {
            while let Some(suspect) = suspects.next_if(|suspect| suspect.key == place) {
                match latest.get(key.data()) {
                    Some(&(earlier, Some(row))) => {
                        suspect.judge(events, target, Some(|place| earlier.rows.column(place).is_valid(row)))?
                    }
                    // A key that was deleted a moment ago is a real one, and this is a repeat.
                    Some((_, None)) => {}
                    None => unseen.push((events, suspect, key.data())),
                }
            }
            latest.insert(key.data(), (events, if events.has_row[place] { rows.next() } else { None }));
        }
    }
    if unseen.is_empty() {
        return Ok(());
    }
    let stored = stored_rows(&table.refresh().await?, target, &unseen, resources).await?;
    unseen.iter().try_for_each(|(events, suspect, key)| {
        suspect.judge(events, target, stored[key].as_ref().map(|filled| |place| filled.contains(&place)))
    })
}

fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    comparable_rows(columns, |_| SortOptions::default())
}

/// For each of the keys, those of the suspected columns in which the table's row has a value, if it has a row.
async fn stored_rows<'a>(
    table: &Table,
    target: &Target,
    wanted: &[(&Events, &Suspect, &'a [u8])],
    resources: &Resources,
) -> Result<HashMap<&'a [u8], Option<Vec<usize>>>> {
    let mut tests = Vec::new();
    for (column, field) in target.key.iter().enumerate() {
        let values =
            wanted.iter().map(|(events, suspect, _)| Value::from_array(events.keys.column(column), suspect.key));
        tests.extend(values.collect::<Result<Option<Vec<_>>>>()?.map(|values| Predicate::is_in(field.id, values)));
    }
    let predicate = Predicate::All(tests);
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &predicate, &[]).await?.tasks;
    tasks.iter().try_for_each(|task| task.check_readable())?;
    let deleted = Arc::new(deletes::find(table, &tasks, &predicate, resources).await?);

    let nulls = wanted.iter().filter_map(|own| if let Reason::Null(place) = own.1.reason { Some(place) } else { None });
    let places = BTreeSet::from_iter(nulls);
    let fields = target.key.iter().chain(places.iter().map(|&place| &target.fields[place])).cloned().collect();
    let reader = Reader::new(table, fields, Form::new(Strings::Offsets))?.with_predicate(predicate).for_query();
    let mut batches = Arc::new(reader).read_all(tasks.iter().map(|task| Split::whole(&task.entry)).collect(), deleted);
    let mut found = HashMap::from_iter(wanted.iter().map(|own| (own.2, None)));
    while let Some(batch) = batches.try_next().await? {
        let (keys, values) = batch.columns().split_at(target.key.len());
        for (row, key) in comparable(keys)?.iter().enumerate() {
            if let Some(stored) = found.get_mut(key.data()) {
                let filled = places.iter().zip(values).filter(|(_, column)| column.is_valid(row));
                *stored = Some(filled.map(|(&place, _)| place).collect());
            }
        }
    }
    Ok(found)
}
