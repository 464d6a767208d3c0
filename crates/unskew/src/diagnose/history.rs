//! Lists and downloads event logs through the REST API of Spark's History Server.

use std::fs::File;
use std::io::BufReader;
use std::io::Seek;
use std::io::Write;
use std::time::Duration;

use itertools::Itertools;
use reqwest::{Client, RequestBuilder, StatusCode, header};
use serde::Deserialize;
use unskew_data::location::wait;
use unskew_data::{Error, Result, Watch};
use url::Url;

use crate::request::DiagnoseRequest;

const API: [&str; 3] = ["api", "v1", "applications"];
const PAUSES_BETWEEN_TRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_REDIRECTS: usize = 10;
const SIGN_IN: &str = "set UNSKEW_HISTORY_TOKEN, or UNSKEW_HISTORY_USER and UNSKEW_HISTORY_PASSWORD";

/// A request for one URL of a History Server, with the credentials to send.
#[derive(Clone)]
pub struct HistoryRequest {
    client: Client,
    credentials: Credentials,
    pub url: Url,
}

#[derive(Clone)]
enum Credentials {
    None,
    /// Credentials were given for another server, which redirected to this one, so they are not sent.
    Withheld,
    Bearer(String),
    Basic(String, Option<String>),
}

enum FetchError {
    /// A failure that may go away, so the request is worth another try.
    Transient(String),
    Permanent(String),
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// The downloads that a URL stands for: the logs of one application, or of each application that the server lists.
pub fn find(text: &str, request: &DiagnoseRequest, watch: &Watch) -> Result<Vec<HistoryRequest>> {
    let given = Url::parse(text).map_err(|error| Error::file(text, format!("{error}; copy the URL again")))?;
    let (root, application) = split(&given);
    let timeout = Duration::from_secs(request.timeout.into());
    let client =
        Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(timeout).read_timeout(timeout);
    let client = client.build().map_err(|error| Error::file(&root, causes(&error)))?;
    let at = |url: Url| HistoryRequest { client: client.clone(), credentials: Credentials::of(&given), url };
    let api_call = |steps: &[&str]| at(below(&root, &[&API, steps].concat()));
    if let Some((proxy, id)) = yarn_proxy(&root).filter(|_| application.is_empty()) {
        return at(proxy).through_proxy(&id, watch).map(|download| vec![download]);
    }
    if !application.is_empty() {
        return Ok(vec![api_call(&[&application[..], &["logs"]].concat())]);
    }

    #[derive(Deserialize)]
    struct Listed {
        id: String,
        attempts: Vec<Attempt>,
    }
    #[derive(Deserialize)]
    struct Attempt {
        #[serde(rename = "attemptId")]
        id: Option<String>,
    }
    let mut listing = api_call(&[]);
    let since = request.since.map(|since| ("minDate", since.format("%Y-%m-%dT%H:%M:%S%.3fGMT").to_string()));
    listing.url.query_pairs_mut().extend_pairs(since).append_pair("limit", &request.limit.to_string());
    let listed: Vec<Listed> = listing.fetch(watch, |file| {
        serde_json::from_reader(BufReader::new(file)).map_err(|error| match error.is_eof() {
            true => FetchError::Transient("the list of applications was cut short".into()),
            false => FetchError::Permanent(format!(
                "the answer is no list of applications; check the URL, or if it is a sign-in page, {SIGN_IN}"
            )),
        })
    })?;
    if listed.is_empty() {
        return Err(Error::file(root, "the History Server lists no application; try an earlier --since"));
    }
    // Each attempt is fetched by its own URL, as the application's URL gives a 404 once its first attempt has been
    // cleaned away.
    let downloads = listed.iter().take(request.limit as usize).flat_map(|application| {
        application.attempts.iter().map(|attempt| {
            api_call(&[Some(&*application.id), attempt.id.as_deref(), Some("logs")].into_iter().flatten().collect_vec())
        })
    });
    Ok(downloads.collect())
}

fn below(root: &Url, steps: &[&str]) -> Url {
    let mut url = root.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}

/// For the URL of a YARN page about an application, returns the URL of YARN's proxy for it, and the application's id.
fn yarn_proxy(page: &Url) -> Option<(Url, String)> {
    let steps = page.path().split('/').filter(|step| !step.is_empty()).collect_vec();
    let id = steps.iter().position(|step| step.starts_with("application_"))?;
    let ([prefix @ .., "proxy"] | [prefix @ .., "proxy", "redirect"] | [prefix @ .., "cluster", "app"]) = &steps[..id]
    else {
        return None;
    };
    let mut root = page.clone();
    root.set_path(&prefix.join("/"));
    Some((below(&root, &["proxy", steps[id], ""]), steps[id].into()))
}

/// Splits the URL of a page or of the API into the server's root, and the application and attempt that the URL names.
fn split(url: &Url) -> (Url, Vec<&str>) {
    let steps = url.path().split('/').filter(|step| !step.is_empty()).collect_vec();
    let of_api = steps.windows(API.len()).rposition(|window| window == API).map(|at| (at, at + API.len()));
    let of_page = || steps.windows(2).rposition(|window| window[0] == "history").map(|at| (at, at + 1));
    let (prefix, id) = of_api.or_else(of_page).unwrap_or((steps.len(), steps.len()));
    let mut root = url.clone();
    root.set_path(&steps[..prefix].join("/"));
    root.set_query(None);
    root.set_fragment(None);
    let _ = (root.set_username(""), root.set_password(None));
    let attempt = steps.get(id + 1).filter(|step| step.parse::<u32>().is_ok());
    (root, steps.get(id).into_iter().chain(attempt).copied().collect())
}

impl Credentials {
    fn of(url: &Url) -> Self {
        let variable = |name| std::env::var(format!("UNSKEW_HISTORY_{name}")).ok().filter(|value| !value.is_empty());
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        match (url.username(), variable("TOKEN"), variable("USER")) {
            ("", Some(token), _) => Self::Bearer(token.trim().into()),
            ("", None, Some(user)) => Self::Basic(user, variable("PASSWORD")),
            ("", None, None) => Self::None,
            (user, ..) => Self::Basic(decoded(user), url.password().map(decoded)),
        }
    }

    fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None | Self::Withheld => request,
            Self::Bearer(token) => request.bearer_auth(token),
            Self::Basic(user, password) => request.basic_auth(user, password.as_ref()),
        }
    }
}

impl HistoryRequest {
    /// Returns the request for an application's logs, found through YARN's proxy. Once an application has ended, the
    /// proxy redirects to the application's page on the History Server.
    fn through_proxy(self, id: &str, watch: &Watch) -> Result<Self> {
        let (proxy, page) = (self.clone(), format!("/history/{id}"));
        let landed = self.attempt(
            watch,
            move || {
                let (proxy, page) = (proxy.clone(), page.clone());
                async move { proxy.redirect_to(&page).await }
            },
            Ok,
        )?;
        // The attempt in the page's URL is dropped, as the page has one even where the log has none.
        let url = below(&split(&landed).0, &[&API[..], &[id, "logs"]].concat());
        let credentials = if url.origin() == self.url.origin() { self.credentials } else { Credentials::Withheld };
        Ok(Self { client: self.client, credentials, url })
    }

    async fn redirect_to(&self, page: &str) -> std::result::Result<Url, FetchError> {
        let (url, response) = self.follow(&|url| url.path().contains(page)).await?;
        match response.map(|response| response.status()) {
            None => Ok(url),
            Some(status) => Err(self.refusal(status).unwrap_or(FetchError::Permanent(
                "YARN does not redirect to a History Server, so the application is running, or was started without \
                spark.yarn.historyServer.address; pass the History Server's URL, or the log's file"
                    .into(),
            ))),
        }
    }

    fn sign_in(&self) -> String {
        match self.credentials {
            Credentials::Withheld => format!("pass this server's URL in place of YARN's, and {SIGN_IN}"),
            _ => SIGN_IN.into(),
        }
    }

    /// Downloads a zip of the application's attempts to a temporary file, which is deleted when closed. A zip's index
    /// is at its end, so the zip cannot be read as it arrives.
    pub fn download(&self, watch: &Watch) -> Result<File> {
        self.fetch(watch, |mut file| {
            let mut first = [0];
            match (std::io::Read::read_exact(&mut file, &mut first), zip::ZipArchive::new(&file).is_ok()) {
                (_, true) => Ok(file),
                (Ok(()), _) if first != *b"P" => Err(FetchError::Permanent(format!(
                    "the answer is no zip of event logs; check the URL, or if it is a sign-in page, {}",
                    self.sign_in()
                ))),
                _ => Err(FetchError::Transient("the download was cut short".into())),
            }
        })
    }

    fn fetch<T>(&self, watch: &Watch, read: impl Fn(File) -> std::result::Result<T, FetchError>) -> Result<T> {
        let save = || {
            let request = self.clone();
            async move { request.save().await }
        };
        self.attempt(watch, save, read)
    }

    /// Runs the request that `start` makes and passes its answer to `read`. Retries after a transient failure of
    /// either.
    fn attempt<A: Send + 'static, T, F: Future<Output = std::result::Result<A, FetchError>> + Send + 'static>(
        &self,
        watch: &Watch,
        start: impl Fn() -> F,
        read: impl Fn(A) -> std::result::Result<T, FetchError>,
    ) -> Result<T> {
        let mut pauses = PAUSES_BETWEEN_TRIES.into_iter();
        loop {
            let (request, for_request) = (start(), watch.clone());
            let saved = wait(async move {
                tokio::select! {
                    saved = request => saved,
                    () = cancelled(for_request) => Err(FetchError::Permanent(String::new())),
                }
            });
            watch.advance(0)?;
            match (saved.and_then(&read), pauses.next()) {
                (Ok(answer), _) => return Ok(answer),
                (Err(FetchError::Transient(_)), Some(pause)) => std::thread::sleep(pause),
                (Err(FetchError::Transient(cause)), None) => {
                    let tries = PAUSES_BETWEEN_TRIES.len() + 1;
                    return Err(Error::file(
                        &self.url,
                        format!("{cause}. After {tries} tries, check the server and try again"),
                    ));
                }
                (Err(FetchError::Permanent(cause)), _) => return Err(Error::file(&self.url, cause)),
            }
        }
    }

    fn refusal(&self, status: StatusCode) -> Option<FetchError> {
        let answered = format!("the server answered {status}");
        Some(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                FetchError::Permanent(format!("{answered}; {}", self.sign_in()))
            }
            StatusCode::NOT_FOUND => {
                FetchError::Permanent(format!("{answered}; check the URL, and that it still lists the application"))
            }
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => FetchError::Transient(answered),
            _ if !status.is_success() => FetchError::Permanent(format!("{answered}; check the URL")),
            _ => return None,
        })
    }

    async fn save(&self) -> std::result::Result<File, FetchError> {
        let mut response = self.follow(&|_| false).await?.1.ok_or(FetchError::Permanent(String::new()))?;
        self.refusal(response.status()).map_or(Ok(()), Err)?;
        let unsaved = |error| {
            FetchError::Permanent(format!(
                "the download cannot be saved: {error}; point TMPDIR at a folder with free space"
            ))
        };
        let mut file = tempfile::tempfile().map_err(unsaved)?;
        while let Some(bytes) = response.chunk().await.map_err(|error| broken(&error, "the download was cut short"))? {
            file.write_all(&bytes).map_err(unsaved)?;
        }
        file.rewind().map(|()| file).map_err(unsaved)
    }

    /// Sends the request and follows redirects one by one, so that credentials go only to the server that the user
    /// named. At a URL for which `is_sought` holds, it stops and returns that URL without requesting it.
    async fn follow(
        &self,
        is_sought: &(dyn Fn(&Url) -> bool + Sync),
    ) -> std::result::Result<(Url, Option<reqwest::Response>), FetchError> {
        let (mut url, mut secure) = (self.url.clone(), self.url.clone());
        let _ = secure.set_scheme("https");
        for _ in 0..=MAX_REDIRECTS {
            let request = self.client.get(url.clone());
            let is_named = [self.url.origin(), secure.origin()].contains(&url.origin());
            let request = if is_named { self.credentials.add_to(request) } else { request };
            let response = request.send().await.map_err(|error| broken(&error, "the request failed"))?;
            let target = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            match target.and_then(|target| url.join(target.to_str().ok()?).ok()) {
                Some(next) if is_sought(&next) => return Ok((next, None)),
                Some(next) => url = next,
                None => return Ok((url, Some(response))),
            }
        }
        Err(FetchError::Permanent(format!("the server redirects in a loop; check the URL, or {SIGN_IN}")))
    }
}

async fn cancelled(watch: Watch) {
    while watch.advance(0).is_ok() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn broken(error: &reqwest::Error, what: &str) -> FetchError {
    FetchError::Transient(match () {
        _ if error.is_timeout() => "the server stayed silent for longer than --timeout".into(),
        _ if error.is_connect() => format!("we cannot connect: {}", causes(error)),
        _ => format!("{what}: {}", causes(error)),
    })
}

/// The causes of an error, without the outermost message. That message only repeats the URL, which after a redirect may
/// hold a signature.
fn causes(error: &reqwest::Error) -> String {
    std::iter::successors(std::error::Error::source(error), |error| error.source()).join(": ")
}
