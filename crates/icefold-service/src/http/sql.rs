//! Runs a script, and answers with its results as JSON.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use icefold_base::bail;
use icefold_ingest::text::show;
use icefold_sql::script::Piece;
use serde::Deserialize;
use serde_json::{Number, Value, json};
use tokio_util::sync::CancellationToken;

use super::request::{Body, Shared, read_body};
use crate::failure::{Failure, Kind, Result};
use crate::first_words::works_as_it_goes;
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
    #[serde(default)]
    once: bool,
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
    match &asked.id {
        Some(id) if asked.once && !service.seen_ids.insert(id) => {
            return Err(Failure::new(Kind::Repeated, "this request came before, and is not run again"));
        }
        None if asked.once => bail!(Invalid, "once needs an id"),
        _ => {}
    }
    let session = Session::new(&service, "http")?;
    let pieces = icefold_sql::script::split(&asked.sql, session.dialect());
    if pieces.is_empty() {
        bail!(Invalid, "sql holds no statement");
    }
    let cancellable = service.cancellable(&asked.id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()))?;
    let mut results = Vec::new();
    let mut room = Room { rows_each: asked.max_rows.unwrap_or(1000), rows: MAX_ROWS, bytes: MAX_BYTES };
    // One statement checks itself, and then has its place in the history.
    let mut failure = if pieces.len() > 1 { session.check(&pieces).err() } else { None };
    let is_begun = failure.is_none();
    for piece in pieces.iter().filter(|_| is_begun) {
        let (result, failed) = statement(&session, piece, &mut room, &cancellable.token).await;
        results.extend(result);
        failure = failed.map(|failure| failure.in_script(piece));
        if failure.is_some() {
            break;
        }
    }
    let Some(failure) = failure else { return Ok((StatusCode::OK, Json(json!({"results": results})))) };
    let (status, mut answer) = failure.to_json();
    let completed = results.iter().filter(|result| result["complete"] == true).count();
    answer["script"] = json!({"statements": pieces.len(), "completed": completed, "begun": is_begun});
    answer["results"] = results.into();
    Ok((status, Json(answer)))
}

/// A statement that goes from table to table is read to its end, and keeps its rows if it fails. Any other that writes
/// gives rows only once it is done, so stopping early never cuts one short.
async fn statement(
    session: &Session,
    piece: &Piece<'_>,
    room: &mut Room,
    cancel: &CancellationToken,
) -> (Option<Value>, Option<Failure>) {
    let mut running = match session.start(piece.text, false, cancel).await {
        Ok(running) => running,
        Err(failure) => return (None, Some(failure)),
    };
    let (mut rows, mut cut, goes_on) = (Vec::new(), None, works_as_it_goes(piece.text));
    let read = async {
        while (cut.is_none() || goes_on)
            && let Some(batch) = running.next(cancel).await?
        {
            cut = if cut.is_none() { add_rows(&batch, &mut rows, room)? } else { cut };
        }
        Ok(())
    };
    let failure = read.await.err();
    if failure.is_some() && (!goes_on || rows.is_empty()) {
        return (None, failure);
    }
    let (schema, notices) = (running.schema(), running.take_notices());
    let columns =
        schema.fields().iter().map(|field| json!({"name": field.name(), "type": type_name(field.data_type())}));
    let query = running.finish(cut.map(|_| rows.len())).await;
    let result = json!({
        "line": piece.line,
        "complete": failure.is_none(),
        "columns": Vec::from_iter(columns),
        "rows": rows,
        "truncated": cut.is_some(),
        "limit": cut.map(|(name, value)| json!({"name": name, "value": value})),
        "elapsed_ms": query.elapsed_ms,
        "files_read": query.files_read,
        "files_skipped": query.files_skipped,
        "notices": notices,
    });
    (Some(result), failure)
}

/// Gives the name and value of the limit that left some out, if one did.
fn add_rows(batch: &RecordBatch, rows: &mut Vec<Vec<Value>>, room: &mut Room) -> Result<Option<(&'static str, usize)>> {
    let wanted = batch.slice(0, batch.num_rows().min(room.rows).min(room.rows_each));
    let mut columns = wanted.columns().iter().map(show::texts).collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        if rows.len() >= room.rows_each {
            return Ok(Some(("max_rows", room.rows_each)));
        } else if room.rows == 0 {
            return Ok(Some(("request_rows", MAX_ROWS)));
        }
        let texts = batch.schema_ref().fields().iter().zip(&mut columns);
        let cells =
            Vec::from_iter(texts.map(|(field, texts)| texts[row].take().map_or(Value::Null, |text| cell(field, text))));
        let size = cells.iter().map(|cell| cell.to_string().len() + 1).sum::<usize>() + 2;
        let Some(left) = room.bytes.checked_sub(size) else { return Ok(Some(("request_bytes", MAX_BYTES))) };
        (room.bytes, room.rows) = (left, room.rows - 1);
        rows.push(cells);
    }
    Ok(None)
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
