//! How many queries of a source were understood, and why the others were not.

use std::collections::BTreeMap;

/// Why nothing was learned from a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    OtherTable,
    OtherNamespace,
    UnknownView,
    NoQuery,
    Failed,
    Unparsed,
    NotUtf8,
    TooLarge,
    BadJson,
    UnknownRecord,
}

impl Reason {
    fn text(self) -> &'static str {
        match self {
            Self::OtherTable => "did not read the table",
            Self::OtherNamespace => "read a table of its name in another namespace",
            Self::UnknownView => "read it through a view that neither the source nor the session defines",
            Self::NoQuery => "had another kind of statement than a query",
            Self::Failed => "had failed",
            Self::Unparsed => "could not be parsed",
            Self::NotUtf8 => "had text that is not UTF-8",
            Self::TooLarge => "passed the limit of 1 MB, 100,000 tokens or 10,000 relations",
            Self::BadJson => "had broken JSON",
            Self::UnknownRecord => "had no field for a query's text, such as query_text",
        }
    }
}

/// What came of a source.
#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// All its statements, events and reports.
    pub found: u64,
    /// Those that read the table, and whose filters are known.
    pub understood: u64,
    /// Those of them that had not been learned before.
    pub learned: u64,
    /// Those of the understood that have no filter which bounds could serve.
    pub(crate) unfiltered: u64,
    /// Those of the understood whose time could not be read.
    pub(crate) untimed: u64,
    /// How many for each reason, and where the first is.
    pub(crate) skipped: BTreeMap<Reason, (u64, String)>,
}

impl Outcome {
    /// What the counts do not say. It has no query's text.
    pub fn note(&self) -> Option<String> {
        let skipped = self.skipped.iter().map(|(reason, (count, place))| match (reason, count) {
            (Reason::OtherTable | Reason::NoQuery | Reason::Failed, _) => format!("{count} {}", reason.text()),
            (_, 1) => format!("1 {} ({place})", reason.text()),
            _ => format!("{count} {} (the first: {place})", reason.text()),
        });
        let counted = [
            (self.understood - self.learned, "had been learned already"),
            (self.unfiltered, "read the table with no filter that bounds can serve"),
            (self.untimed, "had a time that is not like 2026-12-31 10:00:00, and so count as new"),
        ];
        let counted = counted.into_iter().filter(|own| own.0 > 0).map(|(count, what)| format!("{count} {what}"));
        let unchanged = (self.understood == 0).then(|| "no query was understood, so nothing has changed".to_owned());
        let notes = Vec::from_iter(unchanged.into_iter().chain(skipped).chain(counted));
        (!notes.is_empty()).then(|| notes.join("; "))
    }
}
