//! Runs the Rust library's calls for Python.
//!
//! A call reports its end through a descriptor, which Python waits on with or without an event loop.
//! So no thread of Rust's ever enters the interpreter, and Ctrl-C works as usual.

mod request;

use std::collections::HashMap;
use std::io::{PipeReader, Write, pipe};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cordon_api::Client;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::request::{Reply, Request};

#[pyclass(frozen)]
struct Call {
    ended: PipeReader,
    result: Arc<OnceLock<cordon_api::Result<Reply>>>,
    task: AbortHandle,
}

#[pymethods]
impl Call {
    /// With no socket, the daemon is the one that the environment names.
    #[new]
    fn new(socket: Option<PathBuf>, request: &str, input: &[u8]) -> PyResult<Self> {
        let request: Request = serde_json::from_str(request)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        let ((runtime, client), (ended, end)) = (connect(socket)?, pipe()?);
        let (result, input) = (Arc::new(OnceLock::new()), input.to_vec());
        let slot = Arc::clone(&result);
        let task = runtime.spawn(async move {
            let _ = slot.set(request.perform(&client, input).await);
            // Closing it would not do: a child of `fork()` may hold a copy.
            let _ = (&end).write(&[0]);
        });
        Ok(Self { ended, result, task: task.abort_handle() })
    }

    /// It becomes readable when the call has ended.
    fn fileno(&self) -> RawFd {
        self.ended.as_raw_fd()
    }

    /// JSON with a `value` or an `error`, and two streams of bytes.
    fn result(&self) -> PyResult<(String, &[u8], &[u8])> {
        let result = self.result.get();
        Ok(match result.ok_or_else(|| PyRuntimeError::new_err("the call has no result"))? {
            Ok(Reply { value, streams }) => {
                (json!({"value": value}).to_string(), &streams[0], &streams[1])
            }
            Err(error) => (json!({"error": error}).to_string(), &[], &[]),
        })
    }

    /// This kills a command that is still running.
    fn cancel(&self) {
        self.task.abort();
    }
}

/// Each process has its own, since `fork()` takes no thread along.
fn connect(socket: Option<PathBuf>) -> std::io::Result<(&'static Runtime, Client)> {
    type Connections = (u32, &'static Runtime, HashMap<PathBuf, Client>);
    static SHARED: Mutex<Option<&'static mut Connections>> = Mutex::new(None);
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let (_, runtime, clients) = match &mut *shared {
        Some(ours) if ours.0 == std::process::id() => &mut **ours,
        other => {
            let runtime = Box::leak(Box::new(
                Builder::new_multi_thread().worker_threads(2).enable_all().build()?,
            ));
            &mut **other.insert(Box::leak(Box::new((
                std::process::id(),
                &*runtime,
                HashMap::new(),
            ))))
        }
    };
    let socket = socket.unwrap_or_else(cordon_api::socket_from_env);
    Ok((runtime, clients.entry(socket).or_insert_with_key(|socket| Client::new(socket)).clone()))
}

#[pyfunction]
fn sealed_name(task: &str) -> String {
    cordon_image::sealed_name(task)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Call>()?;
    module.add_function(wrap_pyfunction!(sealed_name, module)?)
}
