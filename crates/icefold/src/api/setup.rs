//! Installs Icefold in a session.

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use icefold_curve::Curve;

use crate::expressions::{assertions, curve, dates};
use crate::operations::clustering_info;
use crate::operations::health::TableHealth;
use crate::operations::workload::TableWorkload;
use crate::session::Extension;

/// The session's extension, installed with Icefold's functions on first use.
pub(super) fn extension(ctx: &SessionContext) -> Arc<Extension> {
    let state = ctx.state_ref();
    if state.read().config().get_extension::<Extension>().is_none() {
        register_functions(&mut state.write());
    }
    Extension::of(ctx)
}

/// Adds each function unless the host has one of that name.
pub(super) fn register_functions(state: &mut SessionState) {
    let own = [
        ScalarUDF::from(curve::RangeId::from_list()),
        curve::Position::new(Curve::Z).into(),
        curve::Position::new(Curve::Hilbert).into(),
    ];
    for function in
        own.into_iter().chain(dates::all()).chain(assertions::all()).chain(crate::expressions::variants::all())
    {
        if !state.scalar_functions().contains_key(function.name()) {
            state.register_udf(Arc::new(function)).ok();
        }
    }
    for function in [clustering_info::Function::Info, clustering_info::Function::Boxes] {
        if !state.table_functions().contains_key(function.name()) {
            state.register_udtf(function.name(), Arc::new(function));
        }
    }
    if !state.table_functions().contains_key(TableHealth::NAME) {
        state.register_udtf(TableHealth::NAME, Arc::new(TableHealth));
    }
    if !state.table_functions().contains_key(TableWorkload::NAME) {
        state.register_udtf(TableWorkload::NAME, Arc::new(TableWorkload));
    }
}
