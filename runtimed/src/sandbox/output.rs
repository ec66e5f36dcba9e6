//! One of a job's output streams.
//!
//! A process that splices into a pipe locks it for as long as it waits, and then even a non-blocking
//! read waits. So no pipe of a sandbox's is touched on a thread that other tasks depend on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::Bytes;
use cordon_api::Cap;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::net::unix::pipe;
use tokio::task::block_in_place;

/// What a new pipe holds.
const READ_BYTES: usize = 64 << 10;
/// For a pipe that carries much. A fork must fit all its pipes into one user's quota of 64 MiB.
const WIDE_PIPE_BYTES: usize = 512 << 10;
/// The most that a sandbox can make a pipe hold.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub struct Output {
    pipe: pipe::Receiver,
    is_open: bool,
    read_bytes: usize,
    pub cap: Cap,
}

impl Output {
    /// `reader` is a pipe or a terminal.
    pub fn new(reader: OwnedFd, max_bytes: Option<usize>) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        let pipe = pipe::Receiver::from_owned_fd_unchecked(reader)?;
        Ok(Self { pipe, is_open: true, read_bytes: READ_BYTES, cap: Cap::new(max_bytes) })
    }

    /// The next bytes to pass on. Once there can be no more, this never returns.
    pub async fn next(&mut self) -> Bytes {
        while self.is_open && self.pipe.readable().await.is_ok() {
            if self.peek() == PollFlags::HUP {
                self.is_open = false;
                break;
            }
            let mut bytes = Vec::with_capacity(self.read_bytes);
            match block_in_place(|| self.read(&mut bytes)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.is_open = false,
                Ok(_) => match self.cap.admit(bytes) {
                    bytes if bytes.is_empty() => tokio::task::coop::consume_budget().await,
                    bytes => return bytes.into(),
                },
            }
        }
        std::future::pending().await
    }

    fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let length = self.pipe.try_read_buf(bytes)?;
        if length == READ_BYTES && self.read_bytes == READ_BYTES {
            widen(&self.pipe);
            self.read_bytes = WIDE_PIPE_BYTES;
        }
        Ok(length)
    }

    /// The rest of what the job wrote. Whatever it left in the background is not waited for.
    pub fn finish(&mut self) -> Bytes {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_PIPE_BYTES && self.peek().contains(PollFlags::IN) {
            bytes.reserve(READ_BYTES);
            let read = block_in_place(|| rustix::io::read(&self.pipe, spare_capacity(&mut bytes)));
            let Ok(1..) = read else { break };
        }
        [self.cap.admit(bytes), self.cap.finish()].concat().into()
    }

    /// This takes no lock, and so spares the hand-over to another thread that a read needs.
    fn peek(&self) -> PollFlags {
        let mut polled = [PollFd::new(&self.pipe, PollFlags::IN)];
        let found = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        found.map_or(PollFlags::IN, |_| polled[0].revents())
    }
}

impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

/// Any user may open it again, as `echo > /dev/stdout` does.
pub fn open_pipe(root_id: u32) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    give_to(root_id, &reader)?;
    rustix::fs::fchmod(&reader, 0o666.into())?;
    Ok((reader, writer))
}

/// Fewer and larger reads are much faster. This does nothing to a terminal, and may block.
pub fn widen(pipe: impl AsFd) {
    if rustix::pipe::fcntl_getpipe_size(&pipe).is_ok_and(|bytes| bytes < WIDE_PIPE_BYTES) {
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, WIDE_PIPE_BYTES);
    }
}

/// CRIU restores a file's owner, which the sandbox must therefore have an id for.
pub fn give_to(root_id: u32, file: impl AsFd) -> io::Result<()> {
    std::os::unix::fs::fchown(file, Some(root_id), Some(root_id))
}
