//! Web sites for the closed network: files, redirects, git repositories and directory trees.
//!
//! A location is a URL without its scheme and its query, such as `github.com/team/tool`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::{scratch_dir, stdout_of};

const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub enum SiteResponse {
    Content(Bytes),
    Status(StatusCode),
    /// A 302 to this URL.
    Redirect(String),
    /// The value of this request header.
    EchoHeader(HeaderName),
    /// Half of `content`, and after `delay` the rest or, if `is_truncated`, a closed connection.
    Delayed {
        content: Bytes,
        delay: Duration,
        is_truncated: bool,
    },
}

enum Tree {
    Files(PathBuf),
    Git(TempDir),
}

#[derive(Default)]
struct State {
    responses: HashMap<String, SiteResponse>,
    /// By the location of each tree's root.
    trees: HashMap<String, Arc<Tree>>,
    requests: Vec<String>,
}

/// Clones share their content and their request log. An unknown location gets a 404.
#[derive(Clone, Default)]
pub struct Sites(Arc<Mutex<State>>);

impl Sites {
    pub fn set_response(&self, location: &str, response: SiteResponse) {
        self.lock_state().responses.insert(location.to_owned(), response);
    }

    pub fn add_file(&self, location: &str, content: impl Into<Bytes>) {
        self.set_response(location, SiteResponse::Content(content.into()));
    }

    pub fn add_redirect(&self, location: &str, target_url: &str) {
        self.set_response(location, SiteResponse::Redirect(target_url.to_owned()));
    }

    /// Serves the files below `directory`, as a Maven repository does.
    pub fn add_directory(&self, location: &str, directory: PathBuf) {
        self.lock_state().trees.insert(location.to_owned(), Arc::new(Tree::Files(directory)));
    }

    /// Serves a repository with one commit of `files` by git's smart HTTP, with or without `.git`.
    pub fn add_git_repository(&self, location: &str, files: &[(&str, &str)]) {
        let directory = scratch_dir();
        for (path, content) in files {
            fs::write(directory.path().join(path), content).expect(path);
        }
        let script = "git init -q -b main; git add .; git config http.receivepack true
            git -c user.name=a -c user.email=a@example.invalid commit -qm first";
        stdout_of(Command::new("sh").args(["-ec", script]).current_dir(&directory));
        let tree = Arc::new(Tree::Git(directory));
        let locations = [location.to_owned(), format!("{location}.git")];
        self.lock_state().trees.extend(locations.map(|location| (location, tree.clone())));
    }

    /// The requests since the last call, each as `METHOD location`.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.lock_state().requests)
    }

    pub(super) async fn serve_connection(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let service = service_fn(|request| {
            let sites = self.clone();
            async move { Ok::<_, Infallible>(sites.handle_request(request).await) }
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        connection.await.map_err(io::Error::other)
    }

    async fn handle_request(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let location = format!("{}{}", get_header(&head, "host"), head.uri.path());
        self.lock_state().requests.push(format!("{} {location}", head.method));
        if let Some(response) = self.lock_state().responses.get(&location) {
            return render_response(response.clone(), &head);
        }
        let Some((tree, path)) = self.find_tree(&location) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        match &*tree {
            Tree::Files(directory) => {
                fs::read(directory.join(path)).map_err(|_| StatusCode::NOT_FOUND).into_response()
            }
            Tree::Git(directory) => {
                let body =
                    to_bytes(Body::new(body), MAX_REQUEST_BYTES).await.expect("read the body");
                run_git_backend(directory, path, &head, &body).await
            }
        }
    }

    /// The tree that contains `location`, and the path within it.
    fn find_tree<'a>(&self, location: &'a str) -> Option<(Arc<Tree>, &'a str)> {
        self.lock_state().trees.iter().find_map(|(root, tree)| {
            Some((tree.clone(), location.strip_prefix(root)?.strip_prefix('/')?))
        })
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no server panics")
    }
}

fn get_header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn render_response(response: SiteResponse, head: &Parts) -> Response {
    match response {
        SiteResponse::Content(content) => content.into_response(),
        SiteResponse::Status(status) => status.into_response(),
        SiteResponse::Redirect(url) => {
            (StatusCode::FOUND, [(header::LOCATION, url)]).into_response()
        }
        SiteResponse::EchoHeader(name) => {
            get_header(head, name.as_str()).to_owned().into_response()
        }
        SiteResponse::Delayed { mut content, delay, is_truncated } => {
            let length = [(header::CONTENT_LENGTH, content.len())];
            let first_half = content.split_to(content.len() / 2);
            let second_half = stream::once(async move {
                tokio::time::sleep(delay).await;
                if is_truncated { Err(io::Error::other("truncated")) } else { Ok(content) }
            });
            (length, Body::from_stream(stream::iter([Ok(first_half)]).chain(second_half)))
                .into_response()
        }
    }
}

async fn run_git_backend(directory: &TempDir, path: &str, head: &Parts, body: &[u8]) -> Response {
    let mut backend = tokio::process::Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", directory.path())
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("PATH_INFO", format!("/.git/{path}"))
        .env("REQUEST_METHOD", head.method.as_str())
        .env("QUERY_STRING", head.uri.query().unwrap_or_default())
        .env("CONTENT_TYPE", get_header(head, "content-type"))
        .env("HTTP_CONTENT_ENCODING", get_header(head, "content-encoding"))
        .env("HTTP_GIT_PROTOCOL", get_header(head, "git-protocol"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("run git http-backend");
    backend.stdin.take().expect("a pipe").write_all(body).await.ok();
    let mut output = backend.wait_with_output().await.expect("read git's output").stdout;
    let head_length =
        output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("CGI headers");
    let body = output.split_off(head_length + 4);
    let mut status = StatusCode::OK;
    let mut headers = HeaderMap::new();
    for (name, value) in
        String::from_utf8_lossy(&output).lines().filter_map(|line| line.split_once(": "))
    {
        if name == "Status" {
            status = value[..3].parse().expect("a status");
        } else {
            headers.insert(name.parse::<HeaderName>().expect(name), value.parse().expect(value));
        }
    }
    (status, headers, body).into_response()
}
