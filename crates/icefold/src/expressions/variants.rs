//! `to_json`, which makes text of a variant.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use icefold_table::schema::variant;

use crate::session::error::external;

pub(crate) fn all() -> [ScalarUDF; 1] {
    [ToJson(Signature::any(1, Volatility::Immutable)).into()]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToJson(Signature);

impl ScalarUDFImpl for ToJson {
    fn name(&self) -> &str {
        "to_json"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.iter().all(variant::is_variant) {
            Ok(DataType::Utf8)
        } else {
            plan_err!("to_json takes a variant")
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = variant::to_json(&call.args[0].to_array(call.number_rows)?).map_err(external)?;
        Ok(ColumnarValue::Array(Arc::new(texts)))
    }
}
