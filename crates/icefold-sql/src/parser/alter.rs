//! `ALTER TABLE`, as Spark and its Iceberg extensions spell it.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Token;

use super::{IcefoldParser, Result};
use crate::ast::{ColumnEdit, ColumnPlace, Name, SetRef, TableChange};

type Edits = Vec<(Name, ColumnEdit)>;

/// Each with what to do instead.
const UNSUPPORTED: [(&str, &str); 3] = [
    ("DROP PARTITION", "use DELETE with a WHERE"),
    ("ADD PARTITION", "a partition appears with its first row"),
    ("SET LOCATION", "set write.data.path and write.metadata.path"),
];

impl IcefoldParser {
    pub(super) fn table_change(&mut self) -> Result<TableChange> {
        let start = self.inner.peek_token_ref().span.start;
        Ok(if self.take("CLUSTER BY NONE") {
            TableChange::ClusterBy(None)
        } else if self.take("CLUSTER BY") {
            TableChange::ClusterBy(Some(self.cluster_by()?))
        } else if self.take("SET TBLPROPERTIES") {
            TableChange::SetProperties(self.pairs()?)
        } else if self.take("UNSET TBLPROPERTIES") {
            self.take("IF EXISTS");
            let key = |parser: &mut Self| parser.text_until(&[Token::Comma, Token::RParen], "a key");
            TableChange::UnsetProperties(self.in_parentheses(key)?)
        } else if self.take("ADD PARTITION FIELD") {
            TableChange::Partitioning { drop: None, add: Some((self.partition_term()?, self.alias()?)) }
        } else if self.take("DROP PARTITION FIELD") {
            TableChange::Partitioning { drop: Some(self.partition_term()?), add: None }
        } else if self.take("REPLACE PARTITION FIELD") {
            let drop = Some(self.partition_term()?);
            self.expect("WITH")?;
            TableChange::Partitioning { drop, add: Some((self.partition_term()?, self.alias()?)) }
        } else if let Some((clause, instead)) = UNSUPPORTED.into_iter().find(|(clause, _)| self.take(clause)) {
            return Err(ParserError::ParserError(format!(
                "ALTER TABLE ... {clause} is not supported; {instead}{start}"
            )));
        } else if self.take("WRITE") {
            self.write_order()?
        } else if let Some(kind) = ["BRANCH", "TAG"].into_iter().find(|kind| self.take(&format!("DROP {kind}"))) {
            TableChange::DropRef {
                is_branch: kind == "BRANCH",
                if_exists: self.take("IF EXISTS"),
                name: self.word("a name")?,
            }
        } else if let Some(verb) = ["CREATE OR REPLACE", "CREATE", "REPLACE"].into_iter().find(|verb| self.take(verb)) {
            TableChange::SetRef(self.set_ref(verb.starts_with("CREATE"), verb.ends_with("REPLACE"))?)
        } else {
            TableChange::Columns(self.column_edits()?)
        })
    }

    fn alias(&mut self) -> Result<Option<String>> {
        self.take("AS").then(|| self.word("a name")).transpose()
    }

    fn column_edits(&mut self) -> Result<Edits> {
        let for_each =
            |names: Vec<Name>, edit: ColumnEdit| names.into_iter().map(|name| (name, edit.clone())).collect();
        if self.take("SET IDENTIFIER FIELDS") {
            Ok(for_each(self.columns()?, ColumnEdit::Identifier(true)))
        } else if self.take("DROP IDENTIFIER FIELDS") {
            Ok(for_each(self.columns()?, ColumnEdit::Identifier(false)))
        } else if self.take("ADD COLUMNS") || self.take("ADD COLUMN") || self.take("ADD") {
            self.list(|parser| {
                let name = parser.name("a column")?;
                let definition = parser.column_called(name.0.last().cloned().unwrap_or_default())?;
                Ok((name, ColumnEdit::Add(definition, parser.place()?)))
            })
        } else if self.take("DROP COLUMNS") || self.take("DROP COLUMN") || self.take("DROP") {
            let if_exists = self.take("IF EXISTS");
            Ok(for_each(self.columns()?, ColumnEdit::Drop { if_exists }))
        } else if self.take("RENAME COLUMN") {
            let name = self.name("a column")?;
            self.expect("TO")?;
            Ok(vec![(name, ColumnEdit::Rename(self.word("a name")?))])
        } else if self.take("ALTER") || self.take("CHANGE") {
            self.take_before_name(&["COLUMN"]);
            Ok(self.separated(Self::alterations)?.concat())
        } else {
            self.expected(
                "ADD, DROP, RENAME or ALTER COLUMN, ADD or DROP PARTITION FIELD, WRITE ORDERED BY, CLUSTER BY, \
                 SET or UNSET TBLPROPERTIES, or CREATE, REPLACE or DROP BRANCH or TAG",
            )
        }
    }

    fn alterations(&mut self) -> Result<Edits> {
        let (name, mut edits) = (self.name("a column")?, Edits::new());
        loop {
            let edit = if self.take("TYPE") || self.take("SET DATA TYPE") {
                ColumnEdit::Type(self.whole_type()?)
            } else if self.take("COMMENT") {
                ColumnEdit::Comment(self.inner.parse_literal_string()?)
            } else if self.take("DROP NOT NULL") {
                ColumnEdit::Required(false)
            } else if self.take("SET NOT NULL") {
                ColumnEdit::Required(true)
            } else if let Some(place) = self.place()? {
                ColumnEdit::Move(place)
            } else if edits.is_empty() {
                return self.expected("TYPE, COMMENT, FIRST, AFTER or DROP NOT NULL");
            } else {
                return Ok(edits);
            };
            edits.push((name.clone(), edit));
        }
    }

    fn place(&mut self) -> Result<Option<ColumnPlace>> {
        if self.take("AFTER") {
            return Ok(Some(ColumnPlace::After(self.word("a column")?)));
        }
        Ok(self.take("FIRST").then_some(ColumnPlace::First))
    }

    fn write_order(&mut self) -> Result<TableChange> {
        let mut by_partition = self.take("DISTRIBUTED BY PARTITION");
        let is_local = self.take("LOCALLY");
        let (order, distribution) = if self.take("ORDERED BY") {
            (self.list(Self::sort_column)?, (!is_local).then_some("range"))
        } else if !is_local && (self.take("UNORDERED") || by_partition) {
            (Vec::new(), Some("none"))
        } else {
            return self.expected("ORDERED BY, UNORDERED or DISTRIBUTED BY PARTITION");
        };
        by_partition |= self.take("DISTRIBUTED BY PARTITION");
        Ok(TableChange::WriteOrder { order, distribution: if by_partition { Some("hash") } else { distribution } })
    }

    fn set_ref(&mut self, creates: bool, replaces: bool) -> Result<SetRef> {
        let is_branch = self.take("BRANCH");
        if !is_branch && !self.take("TAG") {
            return self.expected("BRANCH or TAG");
        }
        let (if_not_exists, name) = (!replaces && self.take("IF NOT EXISTS"), self.word("a name")?);
        let snapshot_id = self.take("AS OF VERSION").then(|| self.whole_number("a snapshot id")).transpose()?;
        let max_ref_age_ms = self.take("RETAIN").then(|| self.duration_ms()).transpose()?;
        let (mut min_snapshots, mut max_snapshot_age_ms) = (None, None);
        if is_branch && self.take("WITH SNAPSHOT RETENTION") {
            if self.is_word(1, "SNAPSHOTS") {
                min_snapshots = Some(self.whole_number::<std::num::NonZero<u32>>("a number above zero")?.get());
                self.expect("SNAPSHOTS")?;
            }
            if min_snapshots.is_none() || !self.is_at_end() {
                max_snapshot_age_ms = Some(self.duration_ms()?);
            }
        }
        Ok(SetRef {
            name,
            is_branch,
            creates,
            replaces,
            if_not_exists,
            snapshot_id,
            max_ref_age_ms,
            min_snapshots,
            max_snapshot_age_ms,
        })
    }
}
