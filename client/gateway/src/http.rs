//! The client's side of the upstream connections. It follows the host's proxy settings.

use std::error::Error;
use std::time::Duration;

use cordon_api::Result;
use reqwest::redirect;

use crate::bad_input;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// `patience` is how long a server may stay silent.
pub fn client(patience: Duration, redirects: redirect::Policy) -> Result<reqwest::Client> {
    // This fails only if there is a provider already, which will do as well.
    let _ = crate::tls::create_crypto_provider().install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("cordon/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(patience)
        .redirect(redirects);
    builder.build().map_err(|error| {
        bad_input(format!("cannot set up TLS: {}; install ca-certificates", cause_of(error)))
    })
}

/// Leaves out the URL, which may hold a password.
pub fn cause_of(error: reqwest::Error) -> String {
    format_root_cause(&error.without_url())
}

pub(crate) fn format_root_cause(error: &dyn Error) -> String {
    let root_cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root_cause.map_or_else(|| error.to_string(), ToString::to_string)
}
