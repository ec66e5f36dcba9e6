//! One server that has a repository: a registry, or a mirror of one.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use cordon_tree::{about, invalid};
use oci_spec::distribution::Reference;
use reqwest::header::{ACCEPT, AUTHORIZATION};
use reqwest::{Certificate, Method, Response, StatusCode, Url};

use super::auth::Authorizer;
use crate::Settings;
use crate::http::{self, Failure};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*;q=0.1";
const DOCKER_CERTIFICATES: &str = "/etc/docker/certs.d";

pub struct Endpoint {
    http: reqwest::Client,
    /// The addresses that the repository may have, each ending in a slash.
    candidates: Vec<Url>,
    /// The one that answered the first request, or why none did.
    contact: OnceLock<Result<Url, String>>,
    authorizer: Authorizer,
    /// Ends each address. It tells a mirror of several registries which one is meant.
    namespace: String,
}

pub struct Query {
    pub method: Method,
    /// From the repository.
    pub path: String,
    pub offset: u64,
}

/// Mirrors first. Offline, only those on loopback.
pub fn all_for(reference: &Reference, settings: &Settings) -> io::Result<Vec<Endpoint>> {
    let is_default = |host: &str| "a".parse().is_ok_and(|a: Reference| a.registry() == host);
    let own = settings.registries.get(reference.registry()).map(|registry| &registry.mirrors);
    let general = is_default(reference.registry()).then_some(&settings.mirrors);
    let mirrors = own.into_iter().chain(general).flatten().map(|mirror| (mirror.as_str(), false));

    let mut endpoints = Vec::new();
    for (place, is_origin) in mirrors.chain([(reference.resolve_registry(), true)]) {
        let (scheme, rest) = place.split_once("://").unwrap_or(("", place));
        let (host, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let path = Path::new("v2").join(prefix).join(reference.repository());
        let url = |scheme| {
            let url = Url::parse(&format!("{scheme}://{host}/{}/", path.display()));
            url.map_err(|error| invalid(format!("the mirror {place}: {error}")))
        };
        let registry = settings.registries.get(host).cloned().unwrap_or_default();
        let is_loopback = http::is_loopback(&url("https")?);
        let schemes = match scheme {
            "" if registry.plain_http => vec!["http"],
            // As in Docker, a registry on this host needs no TLS.
            "" if is_loopback => vec!["https", "http"],
            "" => vec!["https"],
            given => vec![given],
        };
        if is_loopback || !settings.offline {
            // This is the name that `docker login` files its default registry under.
            let is_hub = is_origin && is_default(reference.registry());
            let account = if is_hub { format!("https://{host}/v1/") } else { host.to_owned() };
            let repository = path.strip_prefix("v2").unwrap_or(&path).display().to_string();
            endpoints.push(Endpoint {
                http: client(host, registry.ca, is_loopback)?,
                candidates: schemes.into_iter().map(url).collect::<io::Result<_>>()?,
                contact: OnceLock::new(),
                authorizer: Authorizer::new(account, &repository),
                namespace: if is_origin {
                    String::new()
                } else {
                    format!("?ns={}", reference.registry())
                },
            });
        }
    }
    Ok(endpoints)
}

fn client(
    host: &str,
    authority: Option<PathBuf>,
    is_loopback: bool,
) -> io::Result<reqwest::Client> {
    let dockers = fs::read_dir(Path::new(DOCKER_CERTIFICATES).join(host)).into_iter().flatten();
    let dockers = dockers.flatten().map(|entry| entry.path());
    let mut builder = if is_loopback { http::client().no_proxy() } else { http::client() };
    for path in dockers.filter(|path| path.extension() == Some("crt".as_ref())).chain(authority) {
        let read = |pem: Vec<u8>| {
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            found.ok_or_else(|| invalid("it holds no PEM certificate"))
        };
        let certificates = fs::read(&path).and_then(read).map_err(about(path.display()));
        builder =
            builder.tls_certs_merge(certificates.map_err(|error| invalid(error.to_string()))?);
    }
    builder.build().map_err(|error| Failure::from(error).error)
}

impl Endpoint {
    /// A server that has never answered is not tried again, since its name is likely wrong, and a
    /// mirror that is down must not delay each layer.
    pub async fn ask(&self, query: &Query) -> Result<Response, Failure> {
        let unreachable = |cause: &String| Failure::from(io::Error::other(cause.clone()));
        if let Some(contact) = self.contact.get() {
            return self.ask_at(contact.as_ref().map_err(unreachable)?, query).await;
        }
        let mut cause = String::new();
        for base in &self.candidates {
            match self.ask_at(base, query).await {
                Err(failure) if failure.is_unreachable => {
                    cause = failure.error.to_string();
                    // The server does speak TLS, so plain HTTP would only hide the cause.
                    if cause.contains("certificate") {
                        cause += "; name its `ca` in images.toml";
                        break;
                    }
                }
                answer => {
                    self.contact.get_or_init(|| Ok(base.clone()));
                    return answer;
                }
            }
        }
        self.contact.get_or_init(|| Err(cause.clone()));
        Err(unreachable(&cause))
    }

    async fn ask_at(&self, base: &Url, query: &Query) -> Result<Response, Failure> {
        let Query { method, path, offset } = query;
        let send = |authorization: Option<String>| {
            let request = self
                .http
                .request(method.clone(), format!("{base}{path}{}", self.namespace))
                .header(ACCEPT, MANIFEST_TYPES);
            // A redirect to another host drops this header.
            let headers = authorization.and_then(|text| Some((AUTHORIZATION, text.parse().ok()?)));
            http::starting_at(request, *offset).headers(headers.into_iter().collect()).send()
        };
        let used = self.authorizer.current().await;
        let mut response = send(used.clone()).await?;
        // Only the registry itself may ask for credentials, and no server that it redirects to.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == base.origin()
        {
            let renewed = self.authorizer.renew(&self.http, &response, used).await?;
            response = send(renewed).await?;
        }
        http::accepted(response).await.map_err(|failure| self.authorizer.explain(failure))
    }
}
