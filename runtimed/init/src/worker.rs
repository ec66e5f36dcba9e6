//! The process that takes a job's user and directory, and then does the job.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use cordon_init::{Action, Failure, Job, Step, channel};
use nix::sys::signal::SigSet;
use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use crate::crew::{Assignment, Streams};
use crate::private;
use crate::supervisor::Role;
use crate::user::User;

const BUFFER_BYTES: usize = 1 << 16;

/// What a job tells init. Init reads it only when a child ends, so it costs no wake-up.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started { pid: i32 },
    Failed(Failure),
}

pub fn run(Assignment { streams, link }: Assignment, role: Role) -> io::Result<()> {
    channel::send(&link, &Report::Started { pid: unistd::getpid().as_raw() }, &[])?;
    let result = leave_init()
        .and_then(|()| streams.map_or_else(|| Streams::receive(&link), Ok))
        .and_then(take_job)
        .map_err(|error| Failure::new(Step::Fork, error))
        .and_then(|job| perform(job, role));
    result.or_else(|failure| fail(&link, failure))
}

pub fn fail(link: &OwnedFd, failure: Failure) -> io::Result<()> {
    channel::send(link, &Report::Failed(failure), &[])
}

/// Gives up what sets init apart from the workload.
fn leave_init() -> io::Result<()> {
    unistd::setsid()?;
    // Out of memory, the kernel then takes the workload before init or anything on the host.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    // A process cannot trace, or take descriptors from, one with a capability that it lacks.
    rustix::thread::remove_capability_from_bounding_set(cordon_init::GUARD_CAPABILITY)?;
    Ok(SigSet::empty().thread_set_mask()?)
}

fn take_job(Streams { job, stdout, stderr, stdin }: Streams) -> io::Result<Job> {
    // Without input this stays /dev/null: tools such as ripgrep would read an empty pipe instead
    // of the directory.
    stdin.map_or(Ok(()), unistd::dup2_stdin)?;
    unistd::dup2_stderr(stderr.as_ref().unwrap_or(&stdout))?;
    if stdout.is_terminal() {
        rustix::process::ioctl_tiocsctty(&stdout)?;
    }
    unistd::dup2_stdout(stdout)?;
    postcard::from_bytes(&channel::disclose(job)?).map_err(io::Error::other)
}

fn perform(job: Job, role: Role) -> Result<(), Failure> {
    let user = User::find(&job.user).map_err(|error| Failure::new(Step::FindUser, error))?;
    if io::stdout().is_terminal() {
        let given = std::os::unix::fs::fchown(io::stdout(), Some(user.uid), None);
        given.map_err(|error| Failure::new(Step::FindUser, error))?;
    }
    become_user(&user, role).map_err(|error| Failure::new(Step::FindUser, error))?;
    unistd::chdir(job.cwd.as_str()).map_err(|errno| Failure::new(Step::EnterDirectory, errno))?;
    act(job.action, &user).map_err(|error| Failure::new(Step::Act, error))
}

fn become_user(user: &User, role: Role) -> io::Result<()> {
    let groups: Vec<_> = user.groups.iter().map(|&gid| Gid::from_raw(gid)).collect();
    unistd::setgroups(&groups)?;
    unistd::setgid(Gid::from_raw(user.gid))?;
    let uid = Uid::from_raw(user.uid);
    if role == Role::Private && !uid.is_root() {
        private::set_uid_keeping_capability(uid)?;
    } else {
        unistd::setuid(uid)?;
    }
    // A change of user clears this flag, and CRIU cannot dump a copy job without it.
    Ok(nix::sys::prctl::set_dumpable(true)?)
}

fn act(action: Action, user: &User) -> io::Result<()> {
    let stream = |fd: std::os::fd::BorrowedFd| fd.try_clone_to_owned().map(File::from);
    match action {
        Action::Exec { argv, env } => {
            let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            Err(Command::new(program).args(arguments).env("HOME", &user.home).envs(env).exec())
        }
        Action::ReadFile { path } => {
            io::copy(&mut File::open(path)?, &mut stream(io::stdout().as_fd())?).map(drop)
        }
        Action::WriteFile { path } => {
            Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all)?;
            io::copy(&mut stream(io::stdin().as_fd())?, &mut File::create(path)?).map(drop)
        }
        Action::Pack { path } => {
            let output = BufWriter::with_capacity(BUFFER_BYTES, stream(io::stdout().as_fd())?);
            cordon_tree::copy::pack(path.as_ref(), output)
        }
        Action::Unpack { path, name } => {
            let input = BufReader::with_capacity(BUFFER_BYTES, stream(io::stdin().as_fd())?);
            cordon_tree::copy::unpack(input, path.as_ref(), name.as_deref().map(AsRef::as_ref))
        }
    }
}
