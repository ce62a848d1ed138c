//! `SET TIME ZONE`, and the settings that Spark scripts begin with.

use std::sync::atomic::Ordering;

use arrow::array::timezone::Tz;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use datafusion::prelude::SessionContext;
use icefold_base::bail;
use icefold_base::settings::{self, Work};
use icefold_sql::{Dialect, DialectChoice};
use icefold_table::schema::UTC;

use crate::session::Extension;
use crate::session::error::Result;

const TIME_ZONE: &str = "spark.sql.session.timeZone";
const OVERWRITE_MODE: &str = "spark.sql.sources.partitionOverwriteMode";

pub(super) fn plan(variable: &str, value: &str) -> LogicalPlan {
    LogicalPlan::Statement(Statement::SetVariable(SetVariable { variable: variable.into(), value: value.into() }))
}

pub(super) async fn time_zone(ctx: &SessionContext, zone: &str) -> Result<()> {
    let zone = if ["UTC", "Z", "DEFAULT"].contains(&zone.to_uppercase().as_str()) { UTC } else { zone };
    if zone.parse::<Tz>().is_err() {
        bail!(
            Invalid,
            "'{zone}' is not a time zone; write a name such as 'Europe/Paris' or an offset such as '+02:00'"
        );
    }
    ctx.execute_logical_plan(plan("datafusion.execution.time_zone", zone)).await?;
    Extension::of(ctx);
    Ok(())
}

pub(super) fn dialect(ctx: &SessionContext, dialect: Dialect) {
    *Extension::of(ctx).dialect.lock() = DialectChoice::Stated(dialect);
}

/// A setting of Spark's also shows that the script is Spark's.
pub(crate) async fn spark(ctx: &SessionContext, key: &str, value: &str) -> Result<()> {
    obey_spark(ctx, key, value).await?;
    let extension = Extension::of(ctx);
    let mut choice = extension.dialect.lock();
    *choice = choice.after(&icefold_sql::Statement::SetSpark { key: key.into(), value: value.into() });
    Ok(())
}

/// Gives a setting of Spark's its default.
pub(super) async fn reset_spark(ctx: &SessionContext, key: &str) -> Result<()> {
    let defaults = [(TIME_ZONE, "DEFAULT"), (OVERWRITE_MODE, "static")];
    match defaults.into_iter().find(|own| own.0.eq_ignore_ascii_case(key)) {
        Some((_, default)) => obey_spark(ctx, key, default).await,
        None if Extension::of(ctx).audit.lock().set(key, "") => Ok(()),
        None => Ok(settings::check_near_miss(&[settings::Scope::Spark], "setting", key)?),
    }
}

async fn obey_spark(ctx: &SessionContext, key: &str, value: &str) -> Result<()> {
    if Extension::of(ctx).audit.lock().set(key, value) {
        return Ok(());
    }
    if key.eq_ignore_ascii_case(TIME_ZONE) {
        return time_zone(ctx, value).await;
    }
    if key.eq_ignore_ascii_case(OVERWRITE_MODE) {
        let is_dynamic = value.eq_ignore_ascii_case("dynamic");
        if !is_dynamic && !value.eq_ignore_ascii_case("static") {
            bail!(Invalid, "{key} is '{value}', and must be static or dynamic");
        }
        Extension::of(ctx).overwrites_dynamically.store(is_dynamic, Ordering::Relaxed);
        return Ok(());
    }
    settings::check_one(settings::Scope::Spark, Work::Any, key, value)?;
    settings::check_near_miss(&[settings::Scope::Spark], "setting", key)?;
    Extension::of(ctx).notice(&format!("{key} is a setting of Spark's, and is ignored"));
    Ok(())
}
