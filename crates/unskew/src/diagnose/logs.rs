//! Finds the event logs under a path, in folders, stores, zips and History Servers, and reads each.

use std::io::{Cursor, Read, Seek, SeekFrom};

use itertools::Itertools;
use unskew_data::location::{File, Location};
use unskew_data::{Error, Result, Watch};
use unskew_eventlog::{self as eventlog, Application, Reader, layout};
use unskew_model::Remark;

use super::history;
use crate::request::DiagnoseRequest;

pub const HOW_TO_GET_A_LOG: &str = "To get one, run the job with spark.eventLog.enabled=true and spark.eventLog.dir set to a folder, \
    or download it from the History Server";

/// A callback that receives each log's name and application, or the reason why the log could not be read.
type OnLog<'a> = &'a mut dyn FnMut(Result<(String, Application)>);

pub enum LogSource {
    /// The files of one log, or one zip of any number of logs.
    Files(Log, Vec<File>),
    Server(history::HistoryRequest),
}

pub struct Log {
    name: String,
    warnings: Vec<String>,
    /// Whether the file was merely found in a folder or a zip, where files that are not logs are expected and skipped.
    is_incidental: bool,
}

pub fn find(path: &str, request: &DiagnoseRequest, watch: &Watch) -> Result<Vec<LogSource>> {
    if history::is_url(path) {
        return Ok(history::find(path, request, watch)?.into_iter().map(LogSource::Server).collect());
    }
    let location = Location::parse(path)?;
    let (names, files): (Vec<String>, Vec<File>) = location.list()?.into_iter().unzip();
    if names == [""] {
        return Ok(vec![LogSource::Files(
            Log { name: path.into(), warnings: Vec::new(), is_incidental: false },
            files,
        )]);
    }
    let folder = location.split_glob().0;
    let source = |found: layout::LogFiles| {
        let parts = found.parts.iter().map(|part| files[*part].clone()).collect();
        LogSource::Files(Log::among(&names, folder.join(&found.name).to_string(), found), parts)
    };
    let sources = layout::group(&names).into_iter().map(source).collect_vec();
    if sources.is_empty() {
        Err(Error::file(path, format!("it holds no Spark event log. {HOW_TO_GET_A_LOG}")))
    } else {
        Ok(sources)
    }
}

impl Log {
    fn among(names: &[String], name: String, found: layout::LogFiles) -> Self {
        let file_name = found.name.rsplit('/').next().unwrap_or_default();
        let is_named_like_a_log =
            ["app-", "application_", "local-", "spark-"].iter().any(|prefix| file_name.starts_with(prefix));
        let is_incidental = matches!(found.parts[..], [only] if names[only] == found.name) && !is_named_like_a_log;
        Self { name, warnings: found.warnings, is_incidental }
    }

    fn deliver(&self, read: std::result::Result<Application, eventlog::Error>, take: OnLog) {
        match read {
            Ok(mut application) => {
                application.warnings.extend(self.warnings.iter().map(Remark::plain));
                take(Ok((self.name.clone(), application)));
            }
            Err(eventlog::Error::NotALog) if self.is_incidental => {}
            Err(eventlog::Error::NotALog) => {
                take(Err(Error::file(&self.name, format!("it is not a Spark event log. {HOW_TO_GET_A_LOG}"))))
            }
            Err(other) => take(Err(Error::file(&self.name, format!("{other}; check the file, or copy it again")))),
        }
    }
}

impl LogSource {
    pub fn files(&self) -> &[File] {
        match self {
            Self::Files(_, files) => files,
            Self::Server(_) => &[],
        }
    }

    /// Parses each log of this source on `threads` threads, and passes the results to `take`.
    pub fn read(&self, threads: usize, watch: &Watch, take: OnLog) {
        let is_zip =
            |file: &File| file.size >= 4 && file.read_range(0..4).is_ok_and(|magic| magic == b"PK\x03\x04"[..]);
        let result = match (self, self.files()) {
            (Self::Server(request), _) => {
                let log = Log { name: request.url.to_string(), warnings: Vec::new(), is_incidental: false };
                request.download(watch).and_then(|file| read_zip(&log, file, threads, watch, take))
            }
            (Self::Files(log, _), [only]) if is_zip(only) => match only.location.local_path() {
                Some(path) => std::fs::File::open(path)
                    .map_err(|error| only.location.error(error))
                    .and_then(|file| read_zip(log, file, threads, watch, take)),
                None => only
                    .read_range(0..only.size)
                    .and_then(|bytes| read_zip(log, Cursor::new(bytes), threads, watch, take)),
            },
            (Self::Files(log, _), files) => {
                let mut reader = Reader::new(threads);
                let read = files.iter().try_for_each(|file| {
                    reader.read_part(file.location.name(), watch.reading(file.open().map_err(std::io::Error::other)?))
                });
                return log.deliver(read.and_then(|()| reader.finish()), take);
            }
        };
        if let Err(error) = result {
            take(Err(error));
        }
    }
}

fn read_zip(zip: &Log, mut input: impl Read + Seek + Send, threads: usize, watch: &Watch, take: OnLog) -> Result<()> {
    let size = input.seek(SeekFrom::End(0)).map_err(|error| Error::file(&zip.name, error))?;
    let damaged =
        |error| Error::file(&zip.name, format!("the zip is cut short or damaged ({error}); download it again"));
    let mut archive = zip::ZipArchive::new(input).map_err(damaged)?;
    let names: Vec<String> = archive.file_names().map_ok(String::from).try_collect().map_err(damaged)?;
    let mut is_empty = true;
    for found in layout::group(&names) {
        let mut reader = Reader::new(threads);
        let read = found.parts.iter().try_for_each(|part| {
            let entry = archive.by_index(*part).map_err(std::io::Error::other)?;
            let packed = entry.compressed_size().min(size);
            reader.read_packed_part(&names[*part], &mut watch.reading(entry), Some(packed))
        });
        Log::among(&names, format!("{}/{}", zip.name, found.name), found).deliver(
            read.and_then(|()| reader.finish()),
            &mut |result| {
                is_empty = false;
                take(result);
            },
        );
    }
    if is_empty {
        zip.deliver(Err(eventlog::Error::NotALog), take);
    }
    Ok(())
}
