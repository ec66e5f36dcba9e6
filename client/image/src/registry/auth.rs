//! Answers a registry's challenge, with the credentials that Docker's configuration has for it.

use std::io;

use cordon_tree::invalid;
use docker_credential::DockerCredential;
use http_auth::ChallengeRef;
use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Response, Url};
use tokio::sync::{Mutex, OnceCell};

use super::credentials;
use crate::blocking;
use crate::http::{self, Failure};

pub struct Authorizer {
    /// The server's name in Docker's configuration.
    account: String,
    scope: String,
    /// Looked up at the first challenge, since a helper may ask the user. An error says why there
    /// are none, which matters only if the image turns out to be private.
    credential: OnceCell<Result<DockerCredential, String>>,
    authorization: Mutex<Option<String>>,
}

impl Authorizer {
    pub fn new(account: String, repository: &str) -> Self {
        let scope = format!("repository:{repository}:pull");
        Self { account, scope, credential: OnceCell::new(), authorization: Mutex::default() }
    }

    /// The value of the `Authorization` header.
    pub async fn current(&self) -> Option<String> {
        self.authorization.lock().await.clone()
    }

    /// Replaces `refused`, once for all the requests that it failed.
    pub async fn renew(
        &self,
        http: &reqwest::Client,
        refusal: &Response,
        refused: Option<String>,
    ) -> Result<Option<String>, Failure> {
        let mut authorization = self.authorization.lock().await;
        if *authorization != refused {
            return Ok(authorization.clone());
        }
        let account = self.account.clone();
        let look_up = || blocking(move || Ok(credentials::look_up(&account)));
        let credential = self.credential.get_or_try_init(look_up).await?;
        *authorization = match (bearer_challenge(refusal), credential) {
            (Some(challenge), _) => {
                let request = self.token_request(http, &challenge, refusal.url())?;
                let reply =
                    async { http::json(http::accepted(request.send().await?).await?).await };
                let reply = reply.await.map_err(|failure| self.explain(failure))?;
                let field = |name| reply[name].as_str().filter(|token| !token.is_empty());
                let token = field("token").or(field("access_token"));
                Some(format!("Bearer {}", token.ok_or(invalid("the token server sent no token"))?))
            }
            (None, Ok(DockerCredential::UsernamePassword(user, password))) => {
                Some(http_auth::basic::encode_credentials(user, password))
            }
            (None, _) => None,
        };
        Ok(authorization.clone())
    }

    fn token_request(
        &self,
        http: &reqwest::Client,
        challenge: &ChallengeRef,
        registry: &Url,
    ) -> io::Result<reqwest::RequestBuilder> {
        let parameter = |wanted: &str| {
            let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm = realm.filter(|realm| ["https", registry.scheme()].contains(&realm.scheme()));
        let mut realm =
            realm.ok_or_else(|| invalid("the registry names no secure token server"))?;
        let scopes = parameter("scope").unwrap_or_else(|| self.scope.clone());
        let mut fields = Vec::from_iter(parameter("service").map(|service| ("service", service)));

        let credential = self.credential.get().and_then(|found| found.as_ref().ok());
        if let Some(DockerCredential::IdentityToken(token)) = credential {
            let grant = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "cordon"),
                ("scope", &scopes),
            ];
            fields.extend(grant.map(|(name, value)| (name, value.to_owned())));
            let form = serde_urlencoded::to_string(fields).map_err(io::Error::other)?;
            return Ok(http
                .post(realm)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form));
        }
        // A form lists the scopes in one field, and a query repeats the field.
        fields.extend(scopes.split(' ').map(|scope| ("scope", scope.to_owned())));
        realm.query_pairs_mut().extend_pairs(fields);
        Ok(match credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                http.get(realm).basic_auth(user, Some(password))
            }
            _ => http.get(realm),
        })
    }

    /// Adds to a refusal what the user can do about it.
    pub fn explain(&self, failure: Failure) -> Failure {
        let (error, account) = (&failure.error, &self.account);
        let remedy = match self.credential.get() {
            _ if error.kind() != io::ErrorKind::NotFound => return failure,
            None => "check the name".to_owned(),
            Some(Ok(_)) => format!("check the name, and your credentials for {account}"),
            Some(Err(cause)) => format!("check the name, or log in to {account} ({cause})"),
        };
        io::Error::new(error.kind(), format!("{error}; {remedy}")).into()
    }
}

fn bearer_challenge(refusal: &Response) -> Option<ChallengeRef<'_>> {
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter();
    let texts = headers.filter_map(|header| header.to_str().ok());
    let mut challenges = texts.flat_map(http_auth::parse_challenges).flatten();
    challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
}
