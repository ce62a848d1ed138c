//! Reads a request's body and parameters.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, State};
use axum::http::{StatusCode, Uri};
use icefold_base::error;
use serde::de::DeserializeOwned;

use crate::failure::Result;
use crate::service::Service;
use crate::session::too_large;

pub(super) type Shared = State<Arc<Service>>;

pub(super) type Body = Result<Bytes, BytesRejection>;

pub(super) fn read_body<T: DeserializeOwned>(body: Body) -> Result<T> {
    let body = body.map_err(|cause| match cause.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => error!(Invalid, "{}", cause.body_text()).into(),
    })?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    Ok(serde_json::from_slice(body).map_err(|cause| error!(Invalid, "the request's JSON is wrong: {cause}"))?)
}

pub(super) fn read_parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Ok(extract::Query::try_from_uri(uri).map_err(|cause| error!(Invalid, "{}", cause.body_text()))?.0)
}
