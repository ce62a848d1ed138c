//! `assert_true` and `raise_error`, with which an audit stops its script.

use std::ops::ControlFlow;

use arrow::array::{Array, AsArray, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use icefold_base::error;
use sqlparser::ast::{self, Visit, Visitor};

use crate::session::error::external;

pub(crate) fn all() -> [ScalarUDF; 2] {
    // Volatile, so that it runs for the rows that reach it, and not when a plan is made.
    [true, false].map(|has_condition| {
        Assertion { has_condition, signature: Signature::user_defined(Volatility::Volatile) }.into()
    })
}

/// Refuses an assertion in a subquery or view. The optimizer drops what the outer query does not use, and an audit
/// would then pass unchecked.
pub(crate) fn check_outermost(statement: &ast::Statement) -> Result<()> {
    struct Depth(usize);
    impl Visitor for Depth {
        type Break = ();

        fn pre_visit_query(&mut self, _query: &ast::Query) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _query: &ast::Query) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
            let ast::Expr::Function(call) = expr else { return ControlFlow::Continue(()) };
            let name = call.name.0.last().and_then(ast::ObjectNamePart::as_ident);
            let is_assertion = name.is_some_and(|name| name.value.eq_ignore_ascii_case("assert_true"));
            if is_assertion && self.0 > 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    match statement.visit(&mut Depth(matches!(statement, ast::Statement::CreateView(_)).into())) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(external(error!(
            Invalid,
            "assert_true in a subquery or view might never be checked; put it in the outermost select list"
        ))),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Assertion {
    has_condition: bool,
    signature: Signature,
}

impl ScalarUDFImpl for Assertion {
    fn name(&self) -> &str {
        if self.has_condition { "assert_true" } else { "raise_error" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::{Boolean, Null, Utf8};
        match (self.has_condition, arguments) {
            (true, [Boolean | Null]) => Ok(vec![Boolean]),
            (true, [Boolean | Null, _]) => Ok(vec![Boolean, Utf8]),
            (false, [_]) => Ok(vec![Utf8]),
            (true, _) => plan_err!("assert_true takes a condition, and perhaps a message"),
            (false, _) => plan_err!("raise_error takes a message"),
        }
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|own| own.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let (condition, message) = arguments.split_at(self.has_condition.into());
        let holds = |row| condition.iter().any(|own| own.is_valid(row) && own.as_boolean().value(row));
        let Some(row) = (0..call.number_rows).find(|&row| !holds(row)) else {
            return Ok(ColumnarValue::Array(new_null_array(&DataType::Null, call.number_rows)));
        };
        let message = message.first().filter(|own| own.is_valid(row)).map(|own| own.as_string::<i32>().value(row));
        Err(external(error!(Invalid, "{}", message.unwrap_or("an assertion is not true"))))
    }
}
