//! The Python package's native module. It passes JSON to and from [`unskew::bridge`], and decides nothing.

use std::ffi::OsString;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use pyo3::prelude::*;
use unskew::bridge::{self, Error, Watch};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

enum Event {
    Question(String, Sender<String>),
    Finished(bridge::Result<String>),
}

/// Runs the command, and returns its exit status.
#[pyfunction]
fn main(python: Python, arguments: Vec<OsString>) -> u8 {
    python.detach(|| unskew::main(arguments))
}

/// Serves one request. Returns `ok` and the answer, or the kind of error and its message.
///
/// The work runs on another thread. The calling thread waits without the GIL, checks for Ctrl-C, and calls `ask`, since
/// Spark's job groups and active session belong to the calling thread.
#[pyfunction]
fn call(python: Python, request: String, ask: Bound<PyAny>) -> PyResult<(&'static str, String)> {
    let ((events, inbox), watch) = (mpsc::channel(), Watch::default());
    let (inbox, for_work) = (Mutex::new(inbox), watch.clone());
    std::thread::Builder::new().stack_size(bridge::STACK_BYTES).spawn(move || {
        let ask = |question| {
            let (reply, answer) = mpsc::channel();
            events
                .send(Event::Question(question, reply))
                .ok()
                .and_then(|()| answer.recv().ok())
                .ok_or(Error::Interrupted)
        };
        drop(events.send(Event::Finished(bridge::call(&request, &ask, &for_work))));
    })?;
    let wait = || {
        inbox.lock().map_or(Err(RecvTimeoutError::Disconnected), |inbox| inbox.recv_timeout(Duration::from_millis(50)))
    };
    let serve = || loop {
        match python.detach(wait) {
            Ok(Event::Question(question, reply)) => drop(reply.send(ask.call1((question,))?.extract()?)),
            Ok(Event::Finished(result)) => return PyResult::Ok(result),
            Err(RecvTimeoutError::Timeout) => python.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Ok(Err(Error::Failed("unskew has a bug; please report the message on stderr".into())));
            }
        }
    };
    Ok(match serve().inspect_err(|_| watch.cancel())? {
        Ok(answer) => ("ok", answer),
        Err(error @ Error::File { .. }) => ("input", bridge::message(&error)),
        Err(error @ Error::Usage(_)) => ("usage", bridge::message(&error)),
        Err(error @ Error::Declined(_)) => ("declined", bridge::message(&error)),
        Err(error) => ("failed", bridge::message(&error)),
    })
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(call, module)?)
}
