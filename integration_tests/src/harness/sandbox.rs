//! A throwaway place to run a server's programs: a container or, with no Docker engine, a folder.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use testcontainers::bollard::models::PortBinding;
use testcontainers::core::{IntoContainerPort, Mount};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

use crate::harness::reaper::Reaper;
use crate::{ServerImage, docker_available, unique_name, wait_until};

const CONTAINER_DIR: &str = "/data";
const NOBODY: u32 = 65534;

/// Ends the local daemons of a sandbox, known by the pid files they keep in its folder. A stale
/// file may name a reused pid, so the process must also work in that folder or have it as `HOME`.
const STOP_LOCAL: &str = r#"
    for file in $(find "$1" -maxdepth 2 -name '*.pid'); do
        pid=$(head -n 1 "$file")
        case $(readlink "/proc/$pid/cwd") in "$1"*) kill -QUIT "$pid" ;; esac
        grep -qzxF "HOME=$1" "/proc/$pid/environ" && kill -QUIT "$pid"
    done
    # A shell's background jobs ignore QUIT.
    for pid in $(cat "$1"/*.job); do
        case $(readlink "/proc/$pid/cwd") in "$1"*) kill -KILL "$pid" ;; esac
    done
    rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

#[derive(Clone, Default)]
pub struct SandboxOptions {
    /// The ports that programs listen on in a container. See [`Sandbox::port`].
    pub ports: Vec<u16>,
    /// A Docker network to join, created if need be and then removed with the sandbox.
    pub network: Option<String>,
    /// Runs local processes even where a Docker engine answers.
    pub local: bool,
}

#[derive(Clone, Copy)]
pub struct Port {
    /// Where a program in the sandbox listens, and where others in it connect.
    pub inside: u16,
    /// Where that is reached from the test, on 127.0.0.1.
    pub host: u16,
}

/// Scripts start in [`dir`](Self::dir), with the server's programs on `PATH`. A daemon must listen
/// on [`listen_address`](Self::listen_address), redirect its output, and keep a `*.pid` file in or
/// just below that folder.
pub struct Sandbox {
    place: Place,
    ports: BTreeMap<u16, Port>,
    _reaper: Reaper,
}

enum Place {
    Container {
        name: String,
        _container: Box<Container<GenericImage>>,
    },
    Local {
        dir: String,
        root: PathBuf,
        user: Option<u32>,
    },
}

impl Sandbox {
    pub fn start(image: &ServerImage, options: &SandboxOptions) -> Self {
        if !options.local && docker_available() {
            Self::in_container(image, options)
        } else {
            Self::in_folder(image, options)
        }
    }

    fn in_container(image: &ServerImage, options: &SandboxOptions) -> Self {
        let name = unique_name("tidemark-test").replace('_', "-");
        let reaper = Reaper::new(r#"docker rm --force --volumes "$1""#, &name);
        let (repository, tag) = image.name.split_once(':').expect("a tag");
        let loopback = PortBinding {
            host_ip: Some("127.0.0.1".into()),
            host_port: None,
        };
        let bindings: HashMap<_, _> = options
            .ports
            .iter()
            .map(|port| (format!("{port}/tcp"), Some(vec![loopback.clone()])))
            .collect();
        let exposed = options
            .ports
            .iter()
            .fold(GenericImage::new(repository, tag), |image, port| {
                image.with_exposed_port(port.tcp())
            });
        // Servers are started by scripts, so they can restart while the container keeps its ports.
        let mut request = exposed
            .with_cmd(["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"])
            .with_container_name(&name)
            .with_mount(Mount::tmpfs_mount(CONTAINER_DIR).with_mode(0o1777))
            .with_shm_size(512 << 20)
            .with_host_config_modifier(move |config| {
                config.publish_all_ports = Some(false);
                config.port_bindings = Some(bindings.clone());
            });
        if let Some(network) = &options.network {
            request = request.with_network(network);
        }
        let container = request.start().expect("start a container");
        let port = |inside| Port {
            inside,
            host: container.get_host_port_ipv4(inside).expect("a port"),
        };
        let ports = options
            .ports
            .iter()
            .map(|&inside| (inside, port(inside)))
            .collect();
        Self {
            place: Place::Container {
                name,
                _container: Box::new(container),
            },
            ports,
            _reaper: reaper,
        }
    }

    fn in_folder(image: &ServerImage, options: &SandboxOptions) -> Self {
        assert!(
            options.network.is_none(),
            "this test needs a Docker engine, for a network of its own"
        );
        let dir = tempfile::tempdir().expect("create a folder").keep();
        let reaper = Reaper::new(STOP_LOCAL, &dir);
        // Database servers refuse to run as root.
        let user = (dir.metadata().expect("the folder").uid() == 0).then_some(NOBODY);
        chown(&dir, user, user).expect("hand over the folder");
        // Held together, so that no port is drawn twice.
        let listeners: Vec<_> = options
            .ports
            .iter()
            .map(|_| TcpListener::bind("127.0.0.1:0").expect("a free port"))
            .collect();
        let free = listeners
            .iter()
            .map(|listener| listener.local_addr().expect("an address").port());
        let ports = options.ports.iter().copied().zip(free.map(|port| Port {
            inside: port,
            host: port,
        }));
        let place = Place::Local {
            dir: dir.display().to_string(),
            root: image.root.clone(),
            user,
        };
        Self {
            place,
            ports: ports.collect(),
            _reaper: reaper,
        }
    }

    /// What became of one of [`SandboxOptions::ports`]. Local processes get a free port in its place.
    pub fn port(&self, declared: u16) -> Port {
        *self
            .ports
            .get(&declared)
            .expect("a port declared when the sandbox started")
    }

    /// The absolute path of the working folder, as programs in the sandbox see it.
    pub fn dir(&self) -> &str {
        match &self.place {
            Place::Container { .. } => CONTAINER_DIR,
            Place::Local { dir, .. } => dir,
        }
    }

    /// A folder from which libraries can be loaded, which a container's working folder forbids.
    pub fn library_dir(&self) -> &str {
        match &self.place {
            Place::Container { .. } => "/tmp",
            Place::Local { dir, .. } => dir,
        }
    }

    pub fn listen_address(&self) -> &'static str {
        match self.place {
            Place::Container { .. } => "0.0.0.0",
            Place::Local { .. } => "127.0.0.1",
        }
    }

    /// The container's name, which is its host name on [`SandboxOptions::network`].
    pub fn container_name(&self) -> &str {
        match &self.place {
            Place::Container { name, .. } => name,
            Place::Local { .. } => panic!("this test needs a Docker engine"),
        }
    }

    /// Runs a script under `sh -e` as the server's user and returns its output. It must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(self.shell("server"), script, b"")
    }

    /// Starts a program that stays in the foreground, and waits until it has printed `ready`.
    #[track_caller]
    pub fn daemon(&self, name: &str, command: &str, ready: &str) {
        self.sh(&format!(
            ": > {name}.log; {command} >> {name}.log 2>&1 < /dev/null & echo $! > {name}.job"
        ));
        let log = format!("cat {name}.log; kill -0 $(cat {name}.job)");
        wait_until(&format!("{name} is ready"), || self.sh(&log).contains(ready));
    }

    /// Signals the process that a file names, waits until it has ended, and removes the file.
    #[track_caller]
    pub fn end(&self, pid_file: &str, signal: &str) {
        self.sh(&format!(
            "pid=$(cat {pid_file})
            kill -{signal} $pid
            while grep -qs '^State:.[^Z]' /proc/$pid/task/*/status; do sleep 0.05; done
            rm -f {pid_file}"
        ));
    }

    /// Like [`sh`](Self::sh), as the container's root. Local processes gain no privileges.
    #[track_caller]
    pub fn sh_as_root(&self, script: &str) -> String {
        run(self.shell("root"), script, b"")
    }

    /// Writes a file that only the server's user can read, as servers demand of private keys.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        run(
            self.shell("server"),
            &format!("umask 077; cat > '{path}'"),
            content.as_ref(),
        );
    }

    fn shell(&self, container_user: &str) -> Command {
        match &self.place {
            Place::Container { name, .. } => {
                let mut command = Command::new("docker");
                command.args([
                    "exec",
                    "-i",
                    "-u",
                    container_user,
                    "-w",
                    CONTAINER_DIR,
                    name,
                    "sh",
                ]);
                command
            }
            Place::Local { dir, root, user } => {
                let mut command = Command::new("/bin/sh");
                command
                    .current_dir(dir)
                    .env_clear()
                    .env("HOME", dir)
                    .env(
                        "PATH",
                        format!("{0}/opt/server/bin:{0}/usr/sbin:/usr/bin:/bin", root.display()),
                    )
                    .env("LD_LIBRARY_PATH", root.join("opt/local-lib"))
                    .env("LOCPATH", root.join("usr/lib/locale"));
                if let Some(user) = *user {
                    command.uid(user).gid(user);
                }
                command
            }
        }
    }
}

#[track_caller]
fn run(mut shell: Command, script: &str, input: &[u8]) -> String {
    shell
        .args(["-ec", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = shell.spawn().expect("start a shell");
    let written = child.stdin.take().expect("piped").write_all(input);
    let output = child.wait_with_output().expect("wait for the shell");
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(
        output.status.success() && written.is_ok(),
        "{script}\n{}\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}
