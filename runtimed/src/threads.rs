//! Where blocking work runs.

use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::runtime::Runtime;
use tokio_util::task::TaskTracker;

use crate::error::{Context, Result, fault};

/// Room for the deepest walk of a tree.
const STACK_BYTES: usize = 32 << 20;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static CLEAN_UP: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Starts the daemon's threads. A thread inherits the namespaces and the root of the one that makes
/// it, so no isolated thread may be the one to make these.
pub fn start() -> Result<&'static Runtime> {
    let copiers = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build_global();
    let runtime = copiers.map_err(std::io::Error::other).and_then(|()| Runtime::new());
    let runtime = runtime.context("start the daemon's threads")?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

fn runtime() -> &'static Runtime {
    RUNTIME.get().expect("the daemon starts its threads first")
}

/// Starts `work` on a thread that ends with it, so that it may change its own namespaces, root and
/// credentials. The work begins at once, and finishes even if the future is dropped.
pub fn isolated<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let started = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let unshared = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS);
        let _ = sender.send(unshared.context("give a thread its own root").and_then(|()| work()));
    });
    async move {
        started.context("start a thread")?;
        receiver.await.unwrap_or_else(|_| Err(fault("a thread panicked")))
    }
}

/// Like [`isolated`], but blocks until `work` ends, so that `work` can borrow from the caller.
pub fn run_isolated<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)
                .context("give a thread its own root")?;
            work()
        });
        thread.context("start a thread")?.join().unwrap_or_else(|_| Err(fault("a thread panicked")))
    })
}

/// Does the first here, and meanwhile the second on a thread that has this one's namespaces.
pub fn beside<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// For a future whose polls may block. Other tasks move to another thread meanwhile.
pub async fn blocking<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|context| tokio::task::block_in_place(|| future.as_mut().poll(context)))
        .await
}

/// Runs clean-up that no caller has to wait for.
pub fn clean_up(work: impl FnOnce() + Send + 'static) {
    // The task, and not an isolated caller, makes the blocking thread.
    CLEAN_UP.spawn_on(async { tokio::task::spawn_blocking(work).await }, runtime().handle());
}

/// Holds a value whose drop blocks, and drops it as clean-up.
pub struct DropLater<T: Send + 'static>(Option<T>);

impl<T: Send> DropLater<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for DropLater<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes the value")
    }
}

impl<T: Send> DerefMut for DropLater<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("only a drop takes the value")
    }
}

impl<T: Send> Drop for DropLater<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        clean_up(move || drop(value));
    }
}

pub async fn finish_cleaning_up() {
    CLEAN_UP.close();
    CLEAN_UP.wait().await;
}

/// Locks a mutex whose value is valid between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
