//! Points a sandbox's package managers at the gate.

use std::time::Duration;

use cordon_api::policy::{Decision, Destination, Policy};
use cordon_api::{Command, Result, Sandbox};

use crate::bad_input;
use crate::tls::CertificateAuthority;

/// Give this to the sandbox's commands. It wins over what the image's own environment and its
/// repository say, as the files that [`configure`] writes do not.
pub const ENVIRONMENT: &[(&str, &str)] = &[
    ("PIP_INDEX_URL", "http://pypi.packages.cordon.internal/simple"),
    ("PIP_TRUSTED_HOST", "pypi.packages.cordon.internal"),
    ("PIP_NO_INDEX", "false"),
    ("UV_DEFAULT_INDEX", "http://pypi.packages.cordon.internal/simple"),
    ("npm_config_registry", "http://npm.packages.cordon.internal/"),
    ("GOPROXY", "http://go.packages.cordon.internal"),
    ("GOSUMDB", "off"),
];

/// Whether a policy allows the gate by its name, as `sealed` does, and not as one name among all.
pub fn is_named_by(policy: &Policy) -> bool {
    let gate: Destination = "packages.cordon.internal:80".parse().expect("a name and a port");
    matches!(policy.decide(&gate), Decision::Allowed { rule } if !rule.is_wildcard())
}

/// Writes the settings of pip, uv, npm, cargo, go and apt, for root and for the image's user.
/// The process that serves the gate must call it, since cargo may need that process's CA.
pub async fn configure(sandbox: &Sandbox) -> Result<()> {
    let mut command = Command::shell(include_str!("configure.sh")).timeout(Duration::from_secs(60));
    command.env.extend(ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())));
    command
        .env
        .insert("CORDON_CA".into(), CertificateAuthority::get_instance()?.get_certificate_pem());
    for command in [command.clone().user("0").env("HOME", "/root"), command] {
        let output = sandbox.exec(&command).await?;
        if !output.outcome.is_success() {
            let said = output.stderr_text();
            let (outcome, said) = (output.outcome, said.lines().last().unwrap_or_default());
            return Err(bad_input(format!(
                "setting up the package managers {outcome}: {said:.200}"
            )));
        }
    }
    Ok(())
}
