//! `unskew demo`: a diagnosis of a real log and its tables, which are built into the command.

use unskew_data::{Error, Result, Watch};

use crate::request::{DiagnoseRequest, Reporting};
use crate::status::ExitStatus;
use crate::{diagnose, output};

macro_rules! embedded {
    ($($path:literal),*) => { [$(($path, include_bytes!(concat!("../../../examples/cities/", $path)))),*] };
}

const FILES: [(&str, &[u8]); 11] = embedded!(
    "eventlog.zstd",
    "warehouse/city_info/part-00000.zstd.parquet",
    "warehouse/city_info/part-00001.zstd.parquet",
    "warehouse/orders/part-00000.zstd.parquet",
    "warehouse/orders/part-00001.zstd.parquet",
    "warehouse/orders/part-00002.zstd.parquet",
    "warehouse/orders/part-00003.zstd.parquet",
    "warehouse/orders/part-00004.zstd.parquet",
    "warehouse/orders/part-00005.zstd.parquet",
    "warehouse/orders/part-00006.zstd.parquet",
    "warehouse/orders/part-00007.zstd.parquet"
);

pub fn run(reporting: Reporting, watch: &Watch) -> Result<ExitStatus> {
    let failed =
        |error| Error::Failed(format!("cannot unpack the example: {error}; point TMPDIR at a folder with free space"));
    let folder = tempfile::Builder::new().prefix("unskew-demo-").tempdir().map_err(failed)?;
    for (name, bytes) in FILES {
        let path = folder.path().join(name);
        path.parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(&path, bytes))
            .map_err(failed)?;
    }
    let root = folder.path().display();
    let request = DiagnoseRequest {
        logs: vec![format!("{root}/eventlog.zstd")],
        map_path: vec![("file:/warehouse".into(), format!("{root}/warehouse"))],
        reporting,
        ..DiagnoseRequest::default()
    };
    let mut diagnosis = diagnose::diagnose(&request, None, watch)?;
    diagnosis.relocate(&root.to_string(), "examples/cities");
    output::report(&request.reporting, diagnosis).map(|(status, _)| status)
}
