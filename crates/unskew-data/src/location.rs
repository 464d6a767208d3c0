//! Lists and reads files on this machine or in an object store, behind one blocking interface.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use url::Url;

use crate::{Error, Result};

/// The runtime for network I/O. It has its own threads, so that a query's threads can block while they wait for it.
static NETWORK: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("the system refused a thread")
});

/// Runs a network request, and blocks until it has finished.
pub fn wait<T: Send + 'static>(request: impl Future<Output = T> + Send + 'static) -> T {
    // The channel is not Tokio's, because the caller may be a task whose cooperative budget has run out.
    let (sender, receiver) = std::sync::mpsc::channel();
    NETWORK.spawn(async move { sender.send(request.await) });
    receiver.recv().expect("a network request panicked")
}

#[derive(Debug, Clone)]
enum Store {
    Local,
    /// An object store and the URL of its root, without a final slash.
    Remote(Arc<dyn ObjectStore>, String),
}

/// The path or URL of a file, a folder or a glob.
#[derive(Debug, Clone)]
pub struct Location {
    store: Store,
    path: String,
}

#[derive(Debug, Clone)]
pub struct File {
    pub location: Location,
    pub size: u64,
}

pub fn is_remote(text: &str) -> bool {
    text.split_once(":/")
        .is_some_and(|(scheme, _)| scheme != "file" && scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

impl Location {
    /// Parses a path or a URL, without contacting any host.
    pub fn parse(text: &str) -> Result<Self> {
        if !is_remote(text) {
            let path = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
            return Ok(Self { store: Store::Local, path: path.into() });
        }
        let (scheme, rest) = text.split_once("://").unwrap_or((text.split(':').next().unwrap_or(text), ""));
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let root = format!("{}://{bucket}", if scheme == "s3n" { "s3" } else { scheme });
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let store: object_store::Result<Arc<dyn ObjectStore>> = match scheme {
            "s3" | "s3a" | "s3n" => {
                let builder = AmazonS3Builder::from_env().with_url(&root).with_retry(retry);
                let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
                let is_plain = endpoints
                    .iter()
                    .filter_map(|key| builder.get_config_value(key))
                    .any(|url| url.starts_with("http://"));
                builder.with_allow_http(is_plain).build().map(|store| Arc::new(store) as _)
            }
            "gs" => GoogleCloudStorageBuilder::from_env()
                .with_url(&root)
                .with_retry(retry)
                .build()
                .map(|store| Arc::new(store) as _),
            "abfss" | "abfs" => MicrosoftAzureBuilder::from_env()
                .with_url(&root)
                .with_retry(retry)
                .build()
                .map(|store| Arc::new(store) as _),
            _ => {
                return Err(Error::file(
                    text,
                    format!(
                        "{scheme} is not supported; use a local path, s3://, gs:// or abfss://, or copy the table to one of those"
                    ),
                ));
            }
        };
        let store = store.map_err(|error| Error::file(text, error))?;
        Ok(Self { store: Store::Remote(store, root), path: path.trim_end_matches('/').into() })
    }

    pub fn name(&self) -> &str {
        self.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    pub fn local_path(&self) -> Option<&Path> {
        matches!(self.store, Store::Local).then(|| Path::new(&self.path))
    }

    pub fn join(&self, relative: &str) -> Self {
        let separator = if self.path.is_empty() || self.path.ends_with('/') { "" } else { "/" };
        Self { store: self.store.clone(), path: format!("{}{separator}{relative}", self.path) }
    }

    pub fn parent(&self) -> Option<Self> {
        let absolute =
            self.local_path().map_or(Some(PathBuf::from(&self.path)), |path| std::path::absolute(path).ok())?;
        Some(Self { store: self.store.clone(), path: absolute.parent()?.to_str()?.into() })
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::file(self, cause)
    }

    fn key(&self) -> Result<object_store::path::Path> {
        object_store::path::Path::parse(&self.path).map_err(|error| self.error(error))
    }

    fn store_error(&self, error: object_store::Error) -> Error {
        self.error(format!("{error}. Check the path, and the store's credentials in the environment"))
    }

    /// Returns the object store and this folder's URL, for libraries that read files by themselves.
    pub fn as_store(&self) -> Result<(Arc<dyn ObjectStore>, Url)> {
        match &self.store {
            Store::Local => {
                let path = std::fs::canonicalize(&self.path).map_err(|error| self.error(error))?;
                let url = Url::from_directory_path(path).map_err(|()| self.error("it has no URL"))?;
                Ok((Arc::new(object_store::local::LocalFileSystem::new()), url))
            }
            Store::Remote(store, root) => {
                let mut url = Url::parse(root).map_err(|error| self.error(error))?;
                let steps = self.path.split('/').filter(|step| !step.is_empty()).chain([""]);
                url.path_segments_mut().map_err(|()| self.error("it has no URL"))?.pop_if_empty().extend(steps);
                Ok((store.clone(), url))
            }
        }
    }

    /// Whether this folder holds a file whose name ends in `suffix`. False if the folder cannot be listed.
    pub fn holds(&self, suffix: &str) -> bool {
        match (&self.store, self.key()) {
            (Store::Local, _) => std::fs::read_dir(&self.path)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.file_name().to_string_lossy().ends_with(suffix)),
            (Store::Remote(store, _), Ok(key)) => {
                let (listing, suffix) = (store.list(Some(&key)), suffix.to_owned());
                wait(listing.take(1000).any(move |object| {
                    std::future::ready(object.is_ok_and(|object| object.location.as_ref().ends_with(&suffix)))
                }))
            }
            _ => false,
        }
    }

    /// Splits a glob into the folder before its first wildcard and the pattern below that folder. A local path that
    /// exists is not treated as a glob.
    pub fn split_glob(&self) -> (Self, Option<&str>) {
        let wildcard = self.path.find(['*', '?', '[']).filter(|_| !self.local_path().is_some_and(Path::exists));
        let Some(wildcard) = wildcard else { return (self.clone(), None) };
        let (folder, pattern) = self.path.split_at(self.path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let folder = if folder.is_empty() && self.local_path().is_some() { "." } else { folder };
        (
            Self {
                store: self.store.clone(),
                path: if folder == "/" { folder } else { folder.trim_end_matches('/') }.into(),
            },
            Some(pattern),
        )
    }

    /// Returns the files at this location, sorted, each with its path relative to the folder. If the location is a
    /// single file, its relative path is empty.
    pub fn list(&self) -> Result<Vec<(String, File)>> {
        let (folder, pattern) = self.split_glob();
        let pattern = pattern
            .map(|text| glob::Pattern::new(text.trim_end_matches('/')))
            .transpose()
            .map_err(|error| self.error(error))?;
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        // A glob may name files, or folders of them.
        let matches = |path: &Path| {
            pattern.as_ref().is_none_or(|pattern| path.ancestors().any(|part| pattern.matches_path_with(part, options)))
        };
        let mut found = match &folder.store {
            Store::Local => folder.walk("", pattern.as_ref())?,
            Store::Remote(store, _) => folder.objects(store.clone())?,
        };
        found.retain(|(path, _)| matches(Path::new(path)));
        found.sort();
        if found.is_empty() && pattern.is_some() {
            return Err(self.error("no file matches it"));
        }
        let file = |(path, size): (String, u64)| {
            (path.clone(), File { location: if path.is_empty() { folder.clone() } else { folder.join(&path) }, size })
        };
        Ok(found.into_iter().map(file).collect())
    }

    fn objects(&self, store: Arc<dyn ObjectStore>) -> Result<Vec<(String, u64)>> {
        let key = self.key()?;
        let objects = wait(async move {
            match store.list(Some(&key)).try_collect::<Vec<_>>().await {
                Ok(objects) if !objects.is_empty() => Ok(objects),
                // The location may be a single file, which can be read without the right to list. If it is not, the
                // listing's error is the one to report.
                listed => store.head(&key).await.map(|file| vec![file]).map_err(|error| listed.err().unwrap_or(error)),
            }
        });
        let relative = |key: &str| key.get(self.path.len()..).unwrap_or_default().trim_start_matches('/').to_owned();
        let objects = objects.map_err(|error| self.store_error(error))?;
        let folders: HashSet<&str> =
            objects.iter().filter_map(|object| Some(object.location.as_ref().rsplit_once('/')?.0)).collect();
        // Hadoop keeps an empty marker object for each folder. The marker's name ends in a slash, which the listing
        // drops.
        let is_marker = |object: &&ObjectMeta| {
            let name = object.location.filename().unwrap_or_default();
            object.size == 0
                && (folders.contains(object.location.as_ref()) || !name.contains('.') || name.contains('='))
        };
        let files = objects.iter().filter(|object| !is_marker(object));
        Ok(files.map(|object| (relative(object.location.as_ref()), object.size)).collect())
    }

    fn walk(&self, relative: &str, pattern: Option<&glob::Pattern>) -> Result<Vec<(String, u64)>> {
        let here = if relative.is_empty() { self.clone() } else { self.join(relative) };
        let error = |error: io::Error| {
            here.error(if error.kind() == io::ErrorKind::NotFound {
                "there is no such file or folder; check the path".into()
            } else {
                error.to_string()
            })
        };
        // A glob enters only the folders that can match it.
        let steps = pattern.iter().flat_map(|pattern| pattern.as_str().split('/')).take_while(|step| *step != "**");
        if !relative.is_empty()
            && !steps
                .zip(relative.split('/'))
                .all(|(step, name)| glob::Pattern::new(step).is_ok_and(|step| step.matches(name)))
        {
            return Ok(Vec::new());
        }
        let metadata = std::fs::metadata(&here.path).map_err(error)?;
        if !metadata.is_dir() {
            return Ok(if metadata.is_file() || relative.is_empty() {
                vec![(relative.into(), metadata.len())]
            } else {
                vec![]
            });
        }
        let mut found = Vec::new();
        for entry in std::fs::read_dir(&here.path).map_err(error)? {
            let name = entry.map_err(error)?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') {
                found.extend(self.walk(format!("{relative}/{name}").trim_start_matches('/'), pattern)?);
            }
        }
        Ok(found)
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.store {
            Store::Local => f.write_str(&self.path),
            Store::Remote(_, root) => write!(f, "{root}/{}", self.path),
        }
    }
}

impl File {
    /// Fails for a pipe or a device, because it may never end, and a table is read more than once.
    pub fn require_regular(&self) -> Result<()> {
        match self.location.local_path().and_then(|path| path.metadata().ok()) {
            Some(metadata) if !metadata.is_file() => {
                Err(self.location.error("it is a pipe or a device; save its rows in a file, and pass that"))
            }
            _ => Ok(()),
        }
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let location = &self.location;
        if range.start > range.end || range.end > self.size {
            return Err(location.error("it is shorter than its own index says, so it is truncated or corrupt"));
        }
        match &location.store {
            Store::Local => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                let read =
                    std::fs::File::open(&location.path).and_then(|file| file.read_exact_at(&mut bytes, range.start));
                read.map(|()| bytes.into()).map_err(|error| location.error(error))
            }
            Store::Remote(..) if range.is_empty() => Ok(Bytes::new()),
            Store::Remote(store, _) => {
                let (store, key) = (store.clone(), location.key()?);
                wait(async move { store.get_range(&key, range).await }).map_err(|error| location.store_error(error))
            }
        }
    }

    /// Streams the file from its start.
    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        match self.location.local_path() {
            Some(path) => Ok(Box::new(std::fs::File::open(path).map_err(|error| self.location.error(error))?)),
            None => Ok(Box::new(RangeReader { file: self.clone(), position: 0, buffer: Bytes::new() })),
        }
    }
}

/// Reads a remote file one range at a time. The store's timeout covers a whole request, so a slow reader of one long
/// request would exceed it.
struct RangeReader {
    file: File,
    position: u64,
    buffer: Bytes,
}

impl Read for RangeReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.buffer.is_empty() {
            let end = self.file.size.min(self.position + (8 << 20));
            self.buffer = self.file.read_range(self.position..end).map_err(io::Error::other)?;
            self.position = end;
        }
        self.buffer.split_to(output.len().min(self.buffer.len())).as_ref().read(output)
    }
}
