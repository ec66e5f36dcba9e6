//! Live snapshots that an earlier release saved without a copy of init's executable.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cordon_api::{ErrorKind, ForkOptions, Sandbox, SandboxOptions, SnapshotId, SnapshotOptions};
use cordon_tests::{Daemon, repository, scratch_dir, sh, stdout_of};

use crate::{COUNT, COUNTER, count_entries, create, daemon_with, detached};

/// The type and the owner of the ELF note that precede a build ID.
const BUILD_ID_PREFIX: &[u8] = b"\x03\0\0\0GNU\0";
/// The protobuf tag of each 32-bit word of `reg_file_entry.build_id` in CRIU's `files.img`.
const BUILD_ID_TAG: u8 = 11 << 3;

/// A detached live snapshot of a counter that has counted to 1.
struct OldSnapshot {
    id: SnapshotId,
    /// Where the checkpoint's copy of `executable` belongs.
    copy_path: PathBuf,
    executable: Vec<u8>,
}

impl OldSnapshot {
    /// Saves a snapshot, and removes its copy of init's executable.
    async fn create(daemon: &Daemon) -> Self {
        let parent = create(&daemon.client(), &SandboxOptions::default()).await;
        sh(&parent, format!("{COUNTER}\n{COUNT}")).await;
        let options = SnapshotOptions { files_only: false, detached: true };
        let id = parent.snapshot_with(options).await.expect("save a snapshot").id();
        parent.remove().await.expect("remove the parent");
        let trees = fs::read_dir(daemon.state_dir().join("trees")).expect("list the trees");
        let mut paths = trees.flatten().map(|tree| tree.path().join("cordon-init"));
        let copy_path = paths.find(|path| path.exists()).expect("find the copy of init");
        let executable = fs::read(&copy_path).expect("read the copy of init");
        fs::remove_file(&copy_path).expect("remove the copy of init");
        Self { id, copy_path, executable }
    }

    /// Simulates another build of init: inverts the first bit of the build ID, in `executable` and
    /// in CRIU's records.
    fn change_build_id(&mut self) {
        let offset = find_offsets(&self.executable, BUILD_ID_PREFIX)[0] + BUILD_ID_PREFIX.len();
        let mut word = u32::from_le_bytes(*self.executable[offset..].first_chunk().expect("read"));
        self.executable[offset] ^= 1;

        let mut field = vec![BUILD_ID_TAG];
        while word >= 0x80 {
            field.push(word.to_le_bytes()[0] | 0x80);
            word >>= 7;
        }
        field.push(word.to_le_bytes()[0]);
        let image_path = self.copy_path.with_file_name("dump/files.img");
        let mut image = fs::read(&image_path).expect("read files.img");
        let offsets = find_offsets(&image, &field);
        assert!(!offsets.is_empty(), "files.img lacks init's build ID");
        offsets.into_iter().for_each(|offset| image[offset + 1] ^= 1);
        fs::write(image_path, image).expect("write files.img");
    }

    /// Forks the snapshot, and checks that the child has its counter and its init.
    async fn fork_and_check(&self, daemon: &Daemon, sandbox: SandboxOptions) -> Sandbox {
        let options = ForkOptions { files_only: false, sandbox };
        let child = daemon.client().snapshot(self.id).fork_one(&options).await.expect("fork");
        assert_eq!(sh(&child, COUNT).await, "2");
        assert!(child.read_file("/dev/cordon-init").await.expect("read init") == self.executable);
        child
    }
}

fn find_offsets(bytes: &[u8], pattern: &[u8]) -> Vec<usize> {
    let windows = bytes.windows(pattern.len()).enumerate();
    windows.filter_map(|(offset, window)| (window == pattern).then_some(offset)).collect()
}

/// Returns a file that embeds `executable` at an unaligned offset, after an invalid ELF header.
fn embed_executable(executable: &[u8]) -> Vec<u8> {
    [&b"\x7fELF\x02"[..], &[0xff; 100], executable, b"\x7fELF\x02"].concat()
}

/// Runs the package's `preinst` on a root that has the daemon's state directory, and `binary` as
/// its installed daemon.
fn run_preinst(state_directory: &Path, binary: &[u8]) {
    let root = scratch_dir();
    for directory in ["usr/sbin", "var/lib"] {
        fs::create_dir_all(root.path().join(directory)).expect("create a directory");
    }
    fs::write(root.path().join("usr/sbin/runtimed"), binary).expect("write the binary");
    std::os::unix::fs::symlink(state_directory, root.path().join("var/lib/cordon")).expect("link");
    let mut preinst = Command::new(repository().join("runtimed/packaging/preinst"));
    stdout_of(preinst.arg("upgrade").env("DPKG_ROOT", root.path()));
}

#[tokio::test]
async fn old_snapshot_fails_with_the_remedy_until_the_previous_daemon_is_supplied() {
    let mut daemon = daemon_with("");
    let mut snapshot = OldSnapshot::create(&daemon).await;
    let other_build = embed_executable(&snapshot.executable);
    snapshot.change_build_id();
    let binary = embed_executable(&snapshot.executable);
    let directory = daemon.state_dir().join("previous-daemons");
    fs::write(directory.join("other-build"), other_build).unwrap();
    fs::write(directory.join("truncated"), &binary[..binary.len() - 6]).unwrap();
    daemon.restart();

    let handle = daemon.client().snapshot(snapshot.id);
    let error = handle.fork_one(&ForkOptions::default()).await.map(drop).unwrap_err();
    let remedy = format!("copy that runtimed binary into {}/ and restart", directory.display());
    assert_eq!(error.kind, ErrorKind::Unforkable);
    assert!(error.message.contains("init of the earlier runtimed"), "{error}");
    assert!(error.message.contains(&remedy), "{error}");
    let files_only = ForkOptions { files_only: true, ..ForkOptions::default() };
    sh(&handle.fork_one(&files_only).await.unwrap(), "test -p /in").await;
    assert_eq!(count_entries(&directory), 2);

    fs::write(directory.join("runtimed"), binary).unwrap();
    daemon.restart();
    snapshot.fork_and_check(&daemon, SandboxOptions::default()).await;
    assert_eq!(count_entries(&directory), 0);
}

#[tokio::test]
async fn old_snapshot_gets_its_init_from_the_first_of_two_preserved_daemons() {
    let mut daemon = daemon_with("");
    let mut snapshot = OldSnapshot::create(&daemon).await;
    let later_binary = embed_executable(&snapshot.executable);
    snapshot.change_build_id();
    run_preinst(&daemon.state_dir(), &embed_executable(&snapshot.executable));
    run_preinst(&daemon.state_dir(), &later_binary);
    let directory = daemon.state_dir().join("previous-daemons");
    assert_eq!(count_entries(&directory), 2);

    daemon.restart();
    snapshot.fork_and_check(&daemon, SandboxOptions::default()).await;
    assert_eq!(count_entries(&directory), 0);
}

#[tokio::test]
async fn old_snapshot_gets_its_init_from_an_adopted_sandbox() {
    let mut daemon = daemon_with("");
    let mut snapshot = OldSnapshot::create(&daemon).await;
    snapshot.change_build_id();
    fs::write(&snapshot.copy_path, &snapshot.executable).unwrap();
    let running_id = snapshot.fork_and_check(&daemon, detached()).await.id();
    fs::remove_file(&snapshot.copy_path).unwrap();

    daemon.kill();
    daemon.restart();
    daemon.client().sandbox(running_id).remove().await.unwrap();
    snapshot.fork_and_check(&daemon, SandboxOptions::default()).await;
}

#[tokio::test]
async fn old_snapshot_of_the_current_init_gets_a_copy_for_the_next_upgrade() {
    let mut daemon = daemon_with("");
    let snapshot = OldSnapshot::create(&daemon).await;
    snapshot.fork_and_check(&daemon, SandboxOptions::default()).await;
    daemon.restart();
    // The daemon accepts connections before it has started, and answers only afterwards.
    daemon.client().snapshots().await.unwrap();
    assert!(fs::read(&snapshot.copy_path).unwrap() == snapshot.executable);
}

#[test]
fn preinst_leaves_an_unused_state_directory_empty() {
    let state_directory = scratch_dir();
    run_preinst(state_directory.path(), b"daemon");
    assert_eq!(count_entries(state_directory.path()), 0);
}
