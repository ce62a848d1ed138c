//! What the expressions of a statement mean, in either dialect.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold), and no stable API.
//!
//! DataFusion plans and runs every statement, in a session that [`adapt`] has prepared:
//!
//! 1. [`respell`] marks the parts of the syntax tree whose meaning depends on the dialect.
//! 2. As DataFusion plans a marked part, the dialect lowers it, knowing the types of its operands.
//! 3. [`finish`] settles the types of the result, and checks what an INSERT stores.
//! 4. An analyzer rule puts kernels where DataFusion's own would wrap round, misplace a zone or tell -0.0 from 0.0.
//! 5. A simplifier that keeps SQL's logic of nulls stands in for DataFusion's.
//! 6. Operators that can compute for long are paced, so that they can be stopped.

mod ambiguity;
mod analyze;
mod assign;
mod builtins;
mod kernel;
mod kernels;
mod lower;
mod marks;
mod native;
mod pacing;
mod planner;
mod relations;
mod respell;
mod scope;
mod session;
mod simplify;
mod spark;
mod subqueries;
mod using;
mod windows;
mod zone;

pub use ambiguity::ambiguous_form;
pub use kernel::order_keeping_operand;
pub use kernels::convert::converted;
pub use kernels::floats::without_canonical;
pub use pacing::paced;
pub use respell::{Spelling, respell};
pub use session::{
    adapt, assigned_rows, assigned_value, constant_folded, finish, plan_condition, plan_constant, register_kernels,
};
pub use zone::has_changing_offset;
