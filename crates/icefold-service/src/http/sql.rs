//! Runs a script, and answers with its results as JSON.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use icefold_base::bail;
use icefold_ingest::text::show;
use serde::Deserialize;
use serde_json::{Number, Value, json};
use tokio_util::sync::CancellationToken;

use super::request::{Body, Shared, read_body};
use crate::failure::Result;
use crate::session::Session;

/// For all the statements of a request together, as is the next.
pub(super) const MAX_ROWS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
/// Browsers round integers past this.
const MAX_EXACT: u64 = (1 << 53) - 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    sql: String,
    id: Option<String>,
    max_rows: Option<usize>,
}

/// What an answer still has room for.
struct Room {
    rows_each: usize,
    rows: usize,
    bytes: usize,
}

pub(super) async fn run(State(service): Shared, body: Body) -> Result<(StatusCode, Json<Value>)> {
    let asked: Asked = read_body(body)?;
    let session = Session::new(&service, "http")?;
    let pieces = icefold_sql::script::split(&asked.sql, session.dialect());
    if pieces.is_empty() {
        bail!(Invalid, "sql holds no statement");
    }
    let cancellable = service.cancellable(&asked.id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()))?;
    let mut results = Vec::new();
    let mut room = Room { rows_each: asked.max_rows.unwrap_or(1000), rows: MAX_ROWS, bytes: MAX_BYTES };
    for piece in &pieces {
        match statement(&session, piece.text, &mut room, &cancellable.token).await {
            Ok(result) => results.push(result),
            Err(failure) => {
                let (status, mut answer) = failure.in_script(piece).to_json();
                answer["results"] = results.into();
                return Ok((status, Json(answer)));
            }
        }
    }
    Ok((StatusCode::OK, Json(json!({"results": results}))))
}

/// A statement that writes gives rows only once it is done, so stopping early never cuts one short.
async fn statement(session: &Session, sql: &str, room: &mut Room, cancel: &CancellationToken) -> Result<Value> {
    let (mut running, mut rows, mut is_truncated) = (session.start(sql, false, cancel).await?, Vec::new(), false);
    while !is_truncated && let Some(batch) = running.next(cancel).await? {
        is_truncated = !add_rows(&batch, &mut rows, room)?;
    }
    let (schema, notices) = (running.schema(), running.take_notices());
    let columns =
        schema.fields().iter().map(|field| json!({"name": field.name(), "type": type_name(field.data_type())}));
    let query = running.finish().await;
    Ok(json!({
        "columns": Vec::from_iter(columns),
        "rows": rows,
        "truncated": is_truncated,
        "elapsed_ms": query.elapsed_ms,
        "files_read": query.files_read,
        "files_skipped": query.files_skipped,
        "notices": notices,
    }))
}

/// Whether all of them had room.
fn add_rows(batch: &RecordBatch, rows: &mut Vec<Vec<Value>>, room: &mut Room) -> Result<bool> {
    let wanted = batch.slice(0, batch.num_rows().min(room.rows).min(room.rows_each));
    let mut columns = wanted.columns().iter().map(show::texts).collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        if room.rows == 0 || rows.len() >= room.rows_each {
            return Ok(false);
        }
        let texts = batch.schema_ref().fields().iter().zip(&mut columns);
        let cells =
            Vec::from_iter(texts.map(|(field, texts)| texts[row].take().map_or(Value::Null, |text| cell(field, text))));
        let size = cells.iter().map(|cell| cell.to_string().len() + 1).sum::<usize>() + 2;
        let Some(left) = room.bytes.checked_sub(size) else { return Ok(false) };
        (room.bytes, room.rows) = (left, room.rows - 1);
        rows.push(cells);
    }
    Ok(true)
}

fn cell(field: &Field, text: String) -> Value {
    let is_id = field.name().ends_with("snapshot_id") || field.name() == "parent_id";
    let typed = match field.data_type() {
        DataType::Boolean => Some(Value::Bool(text == "true")),
        kind if kind.is_floating() => text.parse().ok().and_then(Number::from_f64).map(Value::Number),
        kind if kind.is_integer() && !is_id => {
            text.parse::<i64>().ok().filter(|n| n.unsigned_abs() <= MAX_EXACT).map(Value::from)
        }
        _ => None,
    };
    typed.unwrap_or(Value::String(text))
}

fn type_name(kind: &DataType) -> String {
    use DataType::*;
    let name = match kind {
        Boolean => "boolean",
        Int8 | Int16 | Int32 | UInt8 | UInt16 => "int",
        Int64 | UInt32 | UInt64 => "bigint",
        Float16 | Float32 => "float",
        Float64 => "double",
        Decimal128(precision, scale) | Decimal256(precision, scale) => return format!("decimal({precision}, {scale})"),
        Utf8 | LargeUtf8 | Utf8View => "string",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Timestamp(_, None) => "timestamp_ntz",
        Timestamp(_, Some(_)) => "timestamp",
        Duration(_) | Interval(_) => "interval",
        List(_) | LargeList(_) | FixedSizeList(..) => "array",
        Struct(_) => "struct",
        Map(..) => "map",
        Dictionary(_, values) => return type_name(values),
        other => return other.to_string().to_lowercase(),
    };
    name.into()
}
