//! The functions that Icefold adds to a session.

mod clustering_info;
pub(crate) mod curve;
mod dates;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ScalarUDF;
use icefold_curve::Curve;

/// Adds each function unless the host has one of that name.
pub(crate) fn register(state: &mut SessionState) {
    let own = [
        ScalarUDF::from(curve::RangeId::from_list()),
        curve::Position::new(Curve::Z).into(),
        curve::Position::new(Curve::Hilbert).into(),
    ];
    for function in own.into_iter().chain(dates::all()) {
        if !state.scalar_functions().contains_key(function.name()) {
            state.register_udf(Arc::new(function)).ok();
        }
    }
    for function in [clustering_info::Function::Info, clustering_info::Function::Boxes] {
        if !state.table_functions().contains_key(function.name()) {
            state.register_udtf(function.name(), Arc::new(function));
        }
    }
}
