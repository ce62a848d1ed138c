//! Decides which requests are let in.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use icefold_base::bail;
use subtle::ConstantTimeEq;

use super::assets;
use crate::failure::{Failure, Kind, Result};

const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub(crate) struct Guard {
    token: String,
    bound_host: Option<String>,
    allowed_hosts: Vec<String>,
}

/// Without its port or brackets, in lower case.
fn host_of(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().trim_matches(['[', ']']).to_lowercase())
}

impl Guard {
    pub(crate) fn new(token: &str, bound_by: Option<&str>, hosts: &[String]) -> Self {
        let allowed_hosts = hosts.iter().map(|host| host_of(host).unwrap_or_else(|| host.clone())).collect();
        Self { token: token.into(), bound_host: bound_by.and_then(host_of), allowed_hosts }
    }

    fn admit(&self, request: &Request, own_address: IpAddr) -> Result<()> {
        let given = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let is_allowed = |authority: &str| host_of(authority).is_some_and(|host| self.allowed_hosts.contains(&host));

        // A page elsewhere can point its own name at this address, but cannot change the Host that goes with it.
        let authority = given(header::HOST).unwrap_or_default();
        let is_own = |host: String| {
            let is_own_address = |address: IpAddr| address.is_loopback() || address == own_address.to_canonical();
            host == "localhost" || host.parse().is_ok_and(is_own_address) || self.bound_host == Some(host)
        };
        if !host_of(authority).is_some_and(is_own) && !is_allowed(authority) {
            bail!(Denied, "this server does not answer to that Host; its operator can add --allow-host");
        }
        let is_same_site = |origin: &str| {
            let site = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            site.is_some_and(|site| site.eq_ignore_ascii_case(authority) || is_allowed(site))
        };
        if !given(header::ORIGIN).is_none_or(is_same_site) {
            bail!(Denied, "this server takes no requests from that Origin; its operator can add --allow-host");
        }

        let path = request.uri().path();
        let is_right = |(scheme, token): (&str, &str)| {
            scheme.eq_ignore_ascii_case("bearer") && bool::from(token.trim().as_bytes().ct_eq(self.token.as_bytes()))
        };
        let has_token = given(header::AUTHORIZATION).and_then(|value| value.split_once(' ')).is_some_and(is_right);
        if !has_token && path != "/healthz" && assets::find(path).is_none() {
            return Err(Failure::new(
                Kind::Unauthorized,
                "the token is missing or wrong; send Authorization: Bearer TOKEN",
            ));
        }
        Ok(())
    }
}

pub(super) async fn check(
    State((guard, address)): State<(Arc<Guard>, IpAddr)>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.admit(&request, address) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(always.into_iter().chain(challenge).map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}
