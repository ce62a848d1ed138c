//! Tells DataFusion's own functions from those that a host has added.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::execution::{SessionState, SessionStateDefaults};
use datafusion::logical_expr::ScalarUDF;

static SCALARS: LazyLock<HashSet<Arc<ScalarUDF>>> =
    LazyLock::new(|| SessionStateDefaults::default_scalar_functions().into_iter().collect());

/// Of every kind of function, without their aliases.
static NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let aggregates = SessionStateDefaults::default_aggregate_functions().into_iter().map(|own| own.name().to_owned());
    let windows = SessionStateDefaults::default_window_functions().into_iter().map(|own| own.name().to_owned());
    SCALARS.iter().map(|own| own.name().to_owned()).chain(aggregates).chain(windows).collect()
});

pub(crate) fn is_datafusions(function: &ScalarUDF) -> bool {
    SCALARS.contains(function)
}

/// Whether the session has a function of this name that DataFusion does not come with.
pub(crate) fn is_added(state: &SessionState, name: &str) -> bool {
    let scalar = state.scalar_functions().get(name).map(|own| own.name());
    let other = || state.aggregate_functions().get(name).map(|own| own.name());
    let found = scalar.or_else(other).or_else(|| state.window_functions().get(name).map(|own| own.name()));
    found.is_some_and(|own| !NAMES.contains(own))
}
