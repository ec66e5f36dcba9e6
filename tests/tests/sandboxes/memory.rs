//! Forks share their large mappings. Those must behave as if each had a copy of its own.

use cordon_api::Sandbox;
use cordon_tests::{BASE, Daemon, sandbox};

use crate::{fork, python, start_python};

/// 24 MiB of random bytes with a hole, and a record of them that takes no mapping of its own.
const SET_UP: &str = "
import hashlib, mmap, os
MIB = 1 << 20
heap = mmap.mmap(-1, 24 * MIB, mmap.MAP_PRIVATE)
digest = lambda n: hashlib.sha256(heap[n * MIB:(n + 1) * MIB]).digest()
for n in range(24):
    if n != 20: heap[n * MIB:(n + 1) * MIB] = os.urandom(MIB)
original = [digest(n) for n in range(24)]
def show():
    kind = lambda n: '0' if digest(n) == original[20] else '=' if original[n:n + 1] == [digest(n)] else 'x'
    print(''.join(map(kind, range(len(heap) // MIB))))
";
const UNTOUCHED: &str = "====================0===";

async fn set_up(sandbox: Sandbox) -> Sandbox {
    start_python(&sandbox).await;
    assert_eq!(python(&sandbox, SET_UP).await, "");
    sandbox
}

#[tokio::test]
async fn every_way_to_change_a_mapping_works_and_stays_in_one_sandbox() {
    let cases = [
        ("heap[3 * MIB + 5] ^= 1", "===x================0==="),
        ("heap.madvise(mmap.MADV_DONTNEED, MIB, 4 * MIB)", "=0000===============0==="),
        // A page that is written after MADV_FREE is kept. One that is not, and is reclaimed, is zero.
        (
            "kept = heap[:MIB]; heap.madvise(mmap.MADV_FREE, 0, 2 * MIB); heap[:MIB] = kept
heap.madvise(21, 0, 2 * MIB)
assert all(heap[n:n + 4096] in (bytes(4096), second[n - MIB:n - MIB + 4096]) for n in range(MIB, 2 * MIB, 4096))
heap[MIB:2 * MIB] = second",
            UNTOUCHED,
        ),
        ("heap.resize(30 * MIB)", "====================0===000000"),
        ("heap.resize(2 * MIB); heap.resize(6 * MIB)", "==0000"),
        (
            "if os.fork() == 0: same = digest(7) == original[7]; heap[7 * MIB] ^= 1; os._exit(not same)
assert os.wait()[1] == 0",
            UNTOUCHED,
        ),
        ("reader, writer = os.pipe(); os.write(writer, b'abcdefgh'); os.readv(reader, [heap])", "x===================0==="),
    ];
    let parent = set_up(sandbox().await).await;
    python(&parent, "second = heap[MIB:2 * MIB]").await;
    let snapshot = parent.snapshot().await.unwrap();
    for (change, expected) in cases {
        let [sharing, sibling] = snapshot.fork(2).await.unwrap().try_into().ok().unwrap();
        for child in [sharing, fork(&parent).await] {
            assert_eq!(python(&child, &format!("{change}\nshow()")).await, expected, "{change}");
            let second_snapshot = child.fork(2).await.unwrap();
            assert_eq!(python(&second_snapshot[1], "show()").await, expected, "{change}, forked");
        }
        assert_eq!(python(&sibling, "show()").await, UNTOUCHED, "{change}, in a sibling");
    }
    assert_eq!(python(&parent, "show()").await, UNTOUCHED);
}

#[tokio::test]
async fn forks_share_the_pages_that_they_leave_untouched() {
    let shared_mib = async |sandbox| {
        let code = "print(int(open('/proc/self/smaps_rollup').read().split('Shared_Dirty:')[1].split()[0]) >> 10)";
        python(sandbox, code).await.parse::<u32>().unwrap()
    };
    let parent = set_up(sandbox().await).await;
    let children = parent.fork(2).await.unwrap();
    assert!(shared_mib(&parent).await < 23 && shared_mib(&children[0]).await >= 23);
    // Being forked does not end the sharing, and an only child's memory is its own.
    let (only_child, second) = (fork(&children[0]).await, fork(&parent).await);
    assert!(shared_mib(&children[0]).await >= 23);
    for child in [&only_child, &second] {
        assert!(shared_mib(child).await < 23);
        assert!(child.stats().await.unwrap().memory_bytes > 23 << 20);
    }
}

#[tokio::test]
async fn pages_that_were_only_read_take_no_memory_in_a_fork() {
    let parent = set_up(sandbox().await).await;
    let read = "wide = mmap.mmap(-1, 128 * MIB, mmap.MAP_PRIVATE); wide.madvise(mmap.MADV_DONTDUMP)
wide[:8 * MIB] = heap[:8 * MIB]; print(wide.find(b'x', 8 * MIB))";
    assert_eq!(python(&parent, read).await, "-1");
    let child = fork(&parent).await;
    assert!(child.stats().await.unwrap().memory_bytes < 100 << 20);
    assert_eq!(python(&child, "print(wide[:8 * MIB] == heap[:8 * MIB])").await, "True");
}

#[tokio::test]
async fn memory_that_is_being_written_is_forked_at_one_instant() {
    let parent = set_up(sandbox().await).await;
    // At any instant, some first pages have one number, and the rest have the one before it.
    let count = "import itertools, threading
pages = memoryview(heap).cast('I')[::1024]
for page in range(len(pages)): pages[page] = 0
def sweep():
    for number in itertools.count(1):
        for page in range(len(pages)):
            if pages[page] != number - 1: return
            pages[page] = number
sweeper = threading.Thread(target=sweep, daemon=True); sweeper.start()";
    assert_eq!(python(&parent, count).await, "");
    let check = "before = pages[0]
while sweeper.is_alive() and pages[0] < before + 2: sweeper.join(0.001)
print(sweeper.is_alive())";
    for count in [1, 2] {
        for child in parent.fork(count).await.unwrap() {
            assert_eq!(python(&child, check).await, "True");
        }
    }
}

#[tokio::test]
async fn a_process_and_its_own_child_each_keep_their_version_of_a_mapping() {
    let parent = set_up(sandbox().await).await;
    let split = "ask, answer = os.pipe(), os.pipe()
if os.fork() == 0:
    heap[0] ^= 1
    os.write(answer[1], b'.')
    while os.read(ask[0], 1): os.write(answer[1], bytes([digest(0) == original[0], digest(1) == original[1]]))
os.read(answer[0], 1); heap[MIB] ^= 1; own = os.urandom(8 * MIB); own_digest = hashlib.sha256(own).digest()";
    assert_eq!(python(&parent, split).await, "");
    let check = "show(); os.write(ask[1], b'.'); print(*os.read(answer[0], 2), hashlib.sha256(own).digest() == own_digest)";
    for child in parent.fork(2).await.unwrap() {
        assert_eq!(python(&child, check).await, "=x==================0===\n0 1 True");
    }
}

#[tokio::test]
async fn shared_pages_outlive_a_killed_daemon() {
    let mut daemon = Daemon::start();
    daemon.import_base();
    let parent = set_up(daemon.client().create(BASE, &Default::default()).await.unwrap()).await;
    let child = &parent.fork(2).await.unwrap()[0];
    let name = format!("probe{:08x}", fastrand::u32(..));
    let on_signal = format!(
        "import contextlib, signal
def report(*_):
    with open('/report.new', 'w') as file, contextlib.redirect_stdout(file): show()
    os.rename('/report.new', '/report')
signal.signal(signal.SIGUSR1, report); open('/proc/self/comm', 'w').write('{name}')"
    );
    assert_eq!(python(child, &on_signal).await, "");

    daemon.kill();
    let pid = cordon_tests::stdout_of(std::process::Command::new("pgrep").args(["-x", &name]));
    cordon_tests::stdout_of(std::process::Command::new("kill").args(["-USR1", &pid]));
    let report = std::path::PathBuf::from(format!("/proc/{pid}/root/report"));
    crate::eventually("the process answered", async || report.exists()).await;
    assert_eq!(std::fs::read_to_string(report).unwrap().trim(), UNTOUCHED);
}
