//! `ADD` of a URL.
//!
//! The connection is made from a sandbox, so that the build's policy applies, and a Dockerfile
//! cannot reach the host's own networks. Only TLS and HTTP are spoken here.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use cordon_api::{Digest, Frame, Result, Sandbox};
use cordon_tree::errand::Errand;
use cordon_tree::invalid;
use digest_io::HashReader;
use reqwest::header::LOCATION;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Response, Url};
use sha2::Sha256;
use tokio::net::UnixListener;
use tokio::sync::Mutex;

use super::steps::{Builder, Stack};
use crate::blob::Member;
use crate::http::{self, Failure};
use crate::{bad_input, blocking, errand, failed, pipe};

const MAX_REDIRECTS: usize = 10;
const MAX_BYTES: u64 = 64 << 30;

/// By URL, so that a file is fetched once for its fingerprint and its copy.
pub type Downloads = Mutex<HashMap<String, Download>>;

#[derive(Clone)]
pub struct Download {
    pub name: String,
    pub digest: Digest,
    pub content: Member,
}

impl Builder<'_> {
    pub async fn download(&self, url: &str, checksum: Option<Digest>) -> Result<Download> {
        let mut downloads = self.downloads.lock().await;
        if !downloads.contains_key(url) {
            let sandbox = self.start(&Stack::default(), true).await?;
            let fetched = self.fetch(sandbox, url).await;
            let fetched =
                fetched.map_err(|error| failed(format_args!("download {url}"), &error))?;
            downloads.insert(url.to_owned(), fetched);
        }
        let download = downloads[url].clone();
        match checksum.filter(|&expected| expected != download.digest) {
            Some(_) => Err(bad_input(format!("{url} has the checksum {}", download.digest))),
            None => Ok(download),
        }
    }

    async fn fetch(&self, sandbox: Sandbox, url: &str) -> io::Result<Download> {
        let url = Url::parse(url).map_err(|error| invalid(error.to_string()))?;
        let name = file_name(&url);
        let bundle = self.ca_bundle.as_deref().unwrap_or_default();
        let authorities = Certificate::from_pem_bundle(bundle).map_err(io::Error::other)?;
        let (tunnel, watcher) = (Tunnel { sandbox, authorities }, self.images.watcher.clone());
        let body = pipe::from_task(|output| async move {
            let check =
                |bytes| if bytes > MAX_BYTES { Err(invalid("it is over 64 GiB")) } else { Ok(()) };
            http::download(|offset| tunnel.get(url.clone(), offset), check, output, &watcher).await
        });
        blocking(move || {
            let (mut file, mut body) = (tempfile::tempfile()?, HashReader::<Sha256, _>::new(body));
            let range = 0..io::copy(&mut body, &mut file)?;
            let content = Member { archive: Arc::new(file), range };
            Ok(Download { name, digest: Digest(body.finalize().into()), content })
        })
        .await
    }
}

/// The last part of the path, with its `%` escapes decoded.
fn file_name(url: &Url) -> String {
    let local = Url::parse(&format!("file://{}", url.path())).ok();
    let path = local.and_then(|local| local.to_file_path().ok()).unwrap_or_default();
    path.file_name().map_or("__unnamed__".into(), |name| name.display().to_string())
}

struct Tunnel {
    sandbox: Sandbox,
    authorities: Vec<Certificate>,
}

impl Tunnel {
    async fn get(&self, mut url: Url, offset: u64) -> Result<Response, Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let directory = tempfile::tempdir()?;
            let socket = directory.path().join("socket");
            self.connect(&url, UnixListener::bind(&socket)?).await?;
            let client = http::client().unix_socket(socket).redirect(Policy::none());
            let client = client.tls_certs_merge(self.authorities.clone()).build()?;
            let response = http::starting_at(client.get(url.clone()), offset).send().await;
            // The connection was there, so this is a refusal by TLS or the policy, which will last.
            let response = response.map_err(|error| Failure::from(error).error)?;
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|text| url.join(text.to_str().ok()?).ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                None => return http::accepted(response).await,
            }
        }
        Err(invalid(format!("it redirects more than {MAX_REDIRECTS} times")).into())
    }

    /// Joins the listener's first connection to the URL's server.
    async fn connect(&self, url: &Url, listener: UnixListener) -> io::Result<()> {
        let host = http::bare_host(url).to_owned();
        let connect =
            Errand::Connect { host, port: url.port_or_known_default().unwrap_or_default() };
        let (mut to_server, input) = tokio::io::duplex(pipe::BUFFER_BYTES);
        let execution = self.sandbox.spawn_with_input(&errand::command(&connect), input).await;
        let mut execution = execution.map_err(io::Error::other)?;
        match execution.next_frame().await {
            Frame::Stdout(_) => {}
            Frame::Stderr(cause) => return Err(invalid(String::from_utf8_lossy(&cause).trim())),
            _ => return Err(io::Error::other("the sandbox made no connection")),
        }
        tokio::spawn(async move {
            let Ok((connection, _)) = listener.accept().await else { return };
            let (mut from_client, to_client) = connection.into_split();
            tokio::select! {
                _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                _ = execution.forward(to_client, tokio::io::sink()) => {}
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_named_as_docker_names_it() {
        for (path, name) in [
            ("/v1/jdk-21%2B35%20a+b.tgz?raw=1", "jdk-21+35 a+b.tgz"),
            ("/folder/", "folder"),
            ("/a/..%2F..%2Fb", "b"),
            ("", "__unnamed__"),
        ] {
            assert_eq!(file_name(&format!("https://files.example{path}").parse().unwrap()), name);
        }
    }
}
