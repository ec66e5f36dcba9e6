//! Makes the programs in a sandbox trust the proxy's certificate authority.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use cordon_api::{CA_BUNDLE_VARIABLES, Command, Result, Sandbox};
use sha2::{Digest, Sha256};

use crate::bad_input;
use crate::tls::CertificateAuthority;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(300);

/// The host's roots as PEM, for an image that has none.
static HOST_ROOTS: LazyLock<String> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(roots.iter().map(|root| pem::Pem::new("CERTIFICATE", &root[..])));
    pem::encode_many_config(&roots, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
});

pub async fn install_certificate(sandbox: &Sandbox) -> Result<BTreeMap<String, String>> {
    let certificate = CertificateAuthority::get_instance()?.get_certificate_pem();
    let alias = format!("cordon-{:.8}", hex::encode(Sha256::digest(&certificate)));
    let mut command = Command::shell(include_str!("trust.sh"))
        .arg("trust.sh")
        .arg(alias)
        .arg(certificate.trim_end())
        .cwd("/")
        .user("0")
        .timeout(INSTALL_TIMEOUT);
    command.argv.extend(CA_BUNDLE_VARIABLES.map(str::to_owned));
    let output = sandbox.exec_with_input(&command, HOST_ROOTS.as_bytes()).await?;
    if !output.outcome.is_success() {
        let stderr = output.stderr_text();
        let last_line = stderr.lines().last().unwrap_or_default();
        let outcome = output.outcome;
        return Err(bad_input(format!(
            "installing the CA certificate {outcome}: {last_line:.200}"
        )));
    }
    let stdout = output.stdout_text();
    let variables = stdout.lines().filter_map(|line| line.split_once('='));
    let variables = variables.filter(|(name, _)| CA_BUNDLE_VARIABLES.contains(name));
    Ok(variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
