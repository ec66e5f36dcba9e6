//! A closed world for tests of egress: two network namespaces, joined only to each other.
//!
//! ```text
//! "the host": a private daemon, and its hosts file  ──veth──  "the internet", and its name server
//! ```
//!
//! The same [`servers`] listen on every address of both.

pub mod maven;
mod servers;
mod sites;

use std::fs::{self, File};
use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use cordon_api::policy::PolicyChoice;
use cordon_api::{Sandbox, SandboxOptions};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use self::servers::Servers;
pub use self::servers::{BULK_PORT, ECHO_PORT, PROXY};
pub use self::sites::{SiteResponse, Sites};
use crate::{BASE, Daemon, images_dir, scratch_dir, sh, stdout_of};

/// Where "the internet" has its servers. They look public, and are never routed out of the test.
pub const PUBLIC_ADDRESS: &str = "11.0.0.2";
pub const PUBLIC_ADDRESS_V6: &str = "2a00::2";

/// The image with a JDK, Maven, Node.js, Go, cargo and wget.
pub const ZOO: &str = "zoo";

/// Allowed and denied sites share one server, as they do on a CDN.
const HOSTS: &str = "\
11.0.0.2 allowed.example other.example github.com api.github.com
11.0.0.2 raw.githubusercontent.com objects.githubusercontent.com huggingface.co maven.example
2a00::2 six.example
11.0.0.1 host.example
10.0.0.2 private.example
169.254.7.2 link-local.example
127.0.0.1 loopback.example
::ffff:10.0.0.2 mapped.example
";
/// What the name server knows: each is an alias of the next, and the last has the public address.
const ALIASES: [&[&str]; 3] = [
    &["alias.example", "cdn.example"],
    &["disguise.example", "pages.github.com", "cdn.example"],
    &[SLOW_NAME, "pages.github.com", "cdn.example"],
];
/// The name server is late to say that this is an alias of a denied name.
pub const SLOW_NAME: &str = "slow.example";
/// The name server never answers for this name.
pub const SILENT_NAME: &str = "silent.example";
const SUBNETS: [&str; 3] = ["11.0.0", "10.0.0", "169.254.7"];

pub struct Network {
    pub daemon: Daemon,
    servers: Servers,
    _namespaces: [Namespaces; 2],
    files: TempDir,
}

impl Network {
    /// Starts the servers, and a daemon with this configuration and the base image.
    pub fn start(config: &str) -> Self {
        Self::start_servers(config, Servers::new(None))
    }

    /// As [`Self::start`], but `sites` answers every HTTP and HTTPS request.
    pub fn start_with_sites(config: &str, sites: &Sites) -> Self {
        Self::start_servers(config, Servers::new(Some(sites.clone())))
    }

    fn start_servers(config: &str, mut servers: Servers) -> Self {
        let (host, internet) = (Namespaces::new(), Namespaces::new());
        host.run(&format!("ip link add wire type veth peer wire netns {}", internet.0.id()));
        for (side, number) in [(&host, 1), (&internet, 2)] {
            let add = SUBNETS.map(|subnet| format!("ip address add {subnet}.{number}/24 dev wire"));
            side.run(&format!("{}; ip link set lo up; ip link set wire up", add.join("; ")));
            side.run(&format!("ip address add 2a00::{number}/64 dev wire nodad"));
        }
        let (files, resolver) = (scratch_dir(), format!("nameserver {PUBLIC_ADDRESS}\n"));
        for (name, text) in [("hosts", HOSTS), ("resolv.conf", &resolver)] {
            let path = files.path().join(name);
            fs::write(&path, text).expect("write the resolver's files");
            host.run(&format!("mount --bind {} /etc/{name}", path.display()));
        }
        for side in [&host, &internet] {
            let path = format!("/proc/{}/ns/net", side.0.id());
            servers.listen_in(&File::open(path).expect("open the namespace"));
        }
        // The real host's proxy is not in this world.
        let variables = ["all_proxy", "http_proxy", "https_proxy"].into_iter();
        let unset =
            variables.flat_map(|name| [format!("-u{name}"), format!("-u{}", name.to_uppercase())]);
        let wrapper = ["env".to_owned()].into_iter().chain(unset).chain(host.enter());
        let daemon = Daemon::builder().config(config).wrapper(wrapper).start();
        daemon.import_base();
        Self { daemon, servers, _namespaces: [host, internet], files }
    }

    /// The HTTPS servers' self-signed certificate, as PEM.
    pub fn get_certificate(&self) -> &str {
        &self.servers.certificate
    }

    /// Imports the image [`ZOO`], which takes a while.
    pub fn import_zoo(&self) {
        let tar = images_dir().join("zoo.tar");
        stdout_of(self.daemon.cordon().args(["image", "import", "--name", ZOO]).arg(tar));
    }

    /// A sandbox that trusts the HTTPS servers. `policy` is what `--policy` takes.
    pub async fn sandbox(&self, policy: Option<&str>) -> Sandbox {
        let policy = policy.map(|policy| PolicyChoice::from_argument(policy).expect(policy));
        let options = SandboxOptions { policy, ..SandboxOptions::default() };
        let sandbox = self.daemon.client().create(BASE, &options).await.expect("create a sandbox");
        let certificate = self.servers.certificate.clone();
        let written = sandbox.write_file("/etc/ssl/certs/ca-certificates.crt", certificate);
        written.await.expect("install the certificate");
        sandbox
    }

    /// A sandbox under a policy file with this text.
    pub async fn sandbox_under(&self, policy: &str) -> Sandbox {
        let path = self.files.path().join("policy.toml");
        fs::write(&path, policy).expect("write the policy");
        self.sandbox(path.to_str()).await
    }

    /// Has the servers listen on a sandbox's own loopback too.
    pub async fn serve_inside(&mut self, sandbox: &Sandbox) {
        self.servers.listen_in(&namespace_of(sandbox).await);
    }

    /// What reached a server since the last call: each request's site, `udp`, or the proxy's orders.
    pub fn take_visits(&self) -> Vec<String> {
        self.servers.take_visits()
    }
}

/// Finds a sandbox's network through a process that carries the sandbox's id as its name.
pub async fn namespace_of(sandbox: &Sandbox) -> File {
    let id = sandbox.id();
    let name = format!("open('/proc/self/comm', 'w').write('{id}')");
    sh(sandbox, format!(r#"python3 -c "import os, time; {name}; os.fork() or time.sleep(600)""#))
        .await;
    let pid = stdout_of(Command::new("pgrep").arg("--exact").arg(id.to_string()));
    File::open(format!("/proc/{pid}/ns/net")).expect("open the sandbox's namespace")
}

/// Does `work` on a thread in a network namespace. Sockets stay in the one that they were made in.
pub fn within<T: Send>(
    namespace: &File,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let enter = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(enter).join().expect("the work does not panic"))
}

/// A network and a mount namespace, held by a process that ends with the test at the latest.
struct Namespaces(Child);

impl Namespaces {
    fn new() -> Self {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "--mount", "sh", "-c", "echo ready; exec cat"]);
        let holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut namespaces = Self(holder.expect("run unshare"));
        // Until it has spoken, the process is still in the real namespaces.
        let output = namespaces.0.stdout.take().expect("a pipe");
        let first_line = io::BufReader::new(output).lines().next().and_then(Result::ok);
        assert_eq!(first_line.as_deref(), Some("ready"), "namespaces need root; run `make test`");
        namespaces
    }

    fn enter(&self) -> [String; 4] {
        ["nsenter", "--net", "--mount", &format!("--target={}", self.0.id())].map(str::to_owned)
    }

    fn run(&self, script: &str) {
        let [program, options @ ..] = self.enter();
        stdout_of(Command::new(program).args(options).args(["sh", "-ec", script]));
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
