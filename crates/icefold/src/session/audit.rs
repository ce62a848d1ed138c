//! Write, audit, publish: where a session's writes go while `spark.wap.id` or `spark.wap.branch` is set.

use iceberg::spec::MAIN_BRANCH;
use icefold_base::{Result, bail};
use icefold_commit::Landing;
use icefold_table::TableVersion;
use icefold_table::properties::WAP_ENABLED;

const ID: &str = "spark.wap.id";
const BRANCH: &str = "spark.wap.branch";

/// The two settings.
#[derive(Debug, Clone, Default)]
pub(crate) struct Audit {
    id: Option<String>,
    branch: Option<String>,
}

/// Where a write goes.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
    pub(crate) branch: String,
    pub(crate) landing: Landing,
}

impl Destination {
    pub(crate) fn head_of(branch: &str) -> Self {
        Self { branch: branch.into(), landing: Landing::Head }
    }
}

impl Audit {
    /// Takes `value`, unless `key` is none of the two. An empty value unsets it.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> bool {
        let own = [(ID, &mut self.id), (BRANCH, &mut self.branch)];
        let setting = own.into_iter().find(|own| own.0.eq_ignore_ascii_case(key));
        setting.map(|(_, setting)| *setting = Some(value.to_owned()).filter(|value| !value.is_empty())).is_some()
    }

    /// The setting that holds back writes to `table`, if any does.
    ///
    /// Spark publishes at once where a table lacks the property, which is not what someone who set up an audit meant.
    fn holding_back(&self, table: &TableVersion) -> Result<Option<&'static str>> {
        let setting = match (&self.id, &self.branch) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => bail!(Invalid, "{ID} and {BRANCH} are both set; RESET one of them"),
            (Some(_), None) => ID,
            (None, Some(_)) => BRANCH,
        };
        match table.properties().allows_audits()? {
            None => bail!(
                Invalid,
                "{setting} is set, and table {} does not say whether its writes are audited; set its property \
                 {WAP_ENABLED} to true, or to false to publish them at once",
                table.name()
            ),
            allowed => Ok((allowed == Some(true)).then_some(setting)),
        }
    }

    /// The branch that a statement reads if it names none.
    pub(crate) fn branch_to_read(&self, table: &TableVersion) -> Result<&str> {
        match self.branch.as_deref().filter(|branch| table.refs().contains_key(*branch)) {
            Some(branch) if table.properties().allows_audits()? == Some(true) => Ok(branch),
            _ => Ok(MAIN_BRANCH),
        }
    }

    /// Where a write goes that has `named` a branch, or none.
    pub(crate) fn destination(&self, table: &TableVersion, named: Option<&str>) -> Result<Destination> {
        let plain = Destination::head_of(named.unwrap_or(MAIN_BRANCH));
        Ok(match (self.holding_back(table)?, &self.id, &self.branch) {
            (Some(_), Some(id), _) => Destination { landing: Landing::Staged(id.clone()), ..plain },
            (Some(_), _, Some(branch)) if named.is_some_and(|named| named != branch) => {
                bail!(Invalid, "the statement writes to the branch {}, and {BRANCH} is {branch}", plain.branch)
            }
            (Some(_), _, Some(branch)) => Destination { branch: branch.clone(), landing: Landing::AuditBranch },
            _ => plain,
        })
    }

    /// Refuses `what`, which changes rows and cannot be held back.
    pub(crate) fn check_may_publish(&self, table: &TableVersion, what: &str) -> Result<()> {
        match self.holding_back(table)? {
            Some(setting) => bail!(Unsupported, "{what} cannot be held back for an audit; RESET {setting} first"),
            None => Ok(()),
        }
    }
}
