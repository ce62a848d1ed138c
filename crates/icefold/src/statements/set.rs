//! `SET TIME ZONE`, and the settings that Spark scripts begin with.

use std::sync::atomic::Ordering;

use arrow::array::timezone::Tz;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement};
use icefold_table::bail;
use icefold_table::schema::UTC;

use super::{Handled, Scope};
use crate::session::Extension;

pub(super) fn plan(variable: &str, value: &str) -> LogicalPlan {
    LogicalPlan::Statement(Statement::SetVariable(SetVariable { variable: variable.into(), value: value.into() }))
}

pub(super) async fn time_zone(scope: &Scope<'_>, zone: &str) -> Handled {
    let zone = if ["UTC", "Z", "DEFAULT"].contains(&zone.to_uppercase().as_str()) { UTC } else { zone };
    if zone.parse::<Tz>().is_err() {
        bail!(
            Invalid,
            "'{zone}' is not a time zone; write a name such as 'Europe/Paris' or an offset such as '+02:00'"
        );
    }
    scope.ctx.execute_logical_plan(plan("datafusion.execution.time_zone", zone)).await?;
    Extension::of(scope.ctx);
    scope.done()
}

pub(super) async fn spark(scope: &Scope<'_>, key: &str, value: &str) -> Handled {
    if key.eq_ignore_ascii_case("spark.sql.session.timeZone") {
        return time_zone(scope, value).await;
    }
    if key.eq_ignore_ascii_case("spark.sql.sources.partitionOverwriteMode") {
        let is_dynamic = value.eq_ignore_ascii_case("dynamic");
        if !is_dynamic && !value.eq_ignore_ascii_case("static") {
            bail!(Invalid, "{key} is '{value}', and must be static or dynamic");
        }
        Extension::of(scope.ctx).overwrites_dynamically.store(is_dynamic, Ordering::Relaxed);
        return scope.done();
    }
    // These send writes to a branch or hold them back for audit, so passing over them would publish what was not meant to be.
    if key.to_lowercase().starts_with("spark.wap.") {
        bail!(Unsupported, "{key} is not supported; write to t.branch_name, and give OPTIMIZE its branch option");
    }
    Extension::of(scope.ctx).notice(&format!("{key} is a setting of Spark's, and is ignored"));
    scope.done()
}
