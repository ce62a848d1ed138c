//! One request and its answer, sent again where that is safe.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use icefold_base::{Error, Result, error};
use icefold_storage::http::root_cause;
use reqwest::Request;
use serde_json::Value as Json;

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) body: Bytes,
    pub(crate) token: Option<String>,
}

/// A request without an answer.
pub(crate) struct Lost {
    pub(crate) error: Error,
    pub(crate) may_have_arrived: bool,
}

#[cfg(any(feature = "glue", feature = "hive"))]
impl Lost {
    /// What became of a commit that `landed`, lost a race, or failed.
    pub(crate) fn outcome(landed: Result<bool, Self>) -> Result<icefold_table::catalog::CommitOutcome> {
        use icefold_table::catalog::CommitOutcome::{Committed, LostRace, Rejected};
        match landed {
            Ok(has_landed) => Ok(if has_landed { Committed } else { LostRace }),
            Err(lost) if lost.may_have_arrived => Err(lost.error),
            Err(lost) => Ok(Rejected(lost.error)),
        }
    }
}

impl From<Error> for Lost {
    fn from(error: Error) -> Self {
        Self { error, may_have_arrived: false }
    }
}

impl From<Lost> for Error {
    fn from(lost: Lost) -> Self {
        lost.error
    }
}

/// Sends `request`, again and again while that is safe and may help.
pub(crate) async fn exchange(http: &reqwest::Client, request: Request, is_repeatable: bool) -> Result<Answer, Lost> {
    let (server, mut tries) = (request.url().origin().ascii_serialization(), 0);
    loop {
        let copy = request.try_clone().ok_or_else(|| error!(Internal, "a request cannot be repeated"))?;
        let answer = async {
            let response = http.execute(copy).await?;
            let wait =
                response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok());
            Ok::<_, reqwest::Error>((response.status().as_u16(), wait, response.bytes().await?))
        };
        tries += 1;
        let mut wait = Duration::from_millis(100 << tries).mul_f64(0.5 + rand::random::<f64>() / 2.0);
        match answer.await {
            Ok((status, asked, _))
                if tries < 6 && (status == 429 || (is_repeatable && [408, 500, 502, 503, 504].contains(&status))) =>
            {
                wait = wait.max(Duration::from_secs(asked.unwrap_or(0).min(30)));
            }
            Ok((status, _, body)) => return Ok(Answer { status, body, token: None }),
            Err(cause) if (cause.is_connect() || is_repeatable) && tries < if cause.is_timeout() { 2 } else { 4 } => {}
            Err(cause) => {
                let (may_have_arrived, reason) = (!cause.is_connect(), root_cause(&cause.without_url()));
                let hint = if reason.contains("UnknownIssuer") {
                    "; name its authority's certificate in ssl.cabundle"
                } else {
                    ""
                };
                let verb = if may_have_arrived { "no answer from" } else { "cannot reach" };
                return Err(Lost { error: error!(Catalog, "{verb} {server}: {reason}{hint}"), may_have_arrived });
            }
        }
        tokio::time::sleep(wait).await;
    }
}

impl Answer {
    /// What the server said went wrong.
    pub(crate) fn reason(&self) -> String {
        let json: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        let texts = [&json["error"]["message"], &json["error_description"], &json["message"], &json["error"]];
        let text = texts.into_iter().find_map(Json::as_str).map(|text| format!(": {text}"));
        format!("HTTP {}{}", self.status, text.unwrap_or_default())
    }
}
