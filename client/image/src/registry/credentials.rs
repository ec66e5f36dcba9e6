//! Finds a registry's credentials where Docker keeps them.

use std::path::PathBuf;
use std::{env, fs};

use docker_credential::DockerCredential::{self, IdentityToken, UsernamePassword};
use docker_credential::{CredentialRetrievalError as Lookup, get_credential_from_reader};
use serde_json::{Value, json};

/// It may run a helper, and so block. The error says why there are none.
pub fn look_up(account: &str) -> Result<DockerCredential, String> {
    let file = read_config().unwrap_or_default();
    // In Docker's order. Given the whole file, the library would put `auths` before `credsStore`.
    let sources = [
        env::var("DOCKER_AUTH_CONFIG").unwrap_or_default(),
        json!({"credHelpers": file["credHelpers"], "credsStore": file["credsStore"]}).to_string(),
        json!({"auths": file["auths"]}).to_string(),
    ];
    let mut cause = "no credentials for it could be read from Docker's config.json".to_owned();
    for source in sources {
        match get_credential_from_reader(source.as_bytes(), account) {
            // A token server would refuse these even for a public image.
            Ok(UsernamePassword(_, secret) | IdentityToken(secret)) if secret.is_empty() => {}
            Ok(found) => return Ok(found),
            Err(Lookup::NoCredentialConfigured | Lookup::ConfigReadError) => {}
            // What a helper prints may hold the secret.
            Err(Lookup::HelperFailure { helper, .. }) => {
                cause = format!("{helper} gave no credentials");
            }
            Err(other) => cause = other.to_string().to_lowercase(),
        }
    }
    Err(cause)
}

fn read_config() -> Option<Value> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let directory = chosen.or_else(|| Some(env::home_dir()?.join(".docker")))?;
    serde_json::from_slice(&fs::read(directory.join("config.json")).ok()?).ok()
}
