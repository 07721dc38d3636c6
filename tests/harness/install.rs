//! Installs programs, from conda-forge or from their makers' releases.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};

use super::process::spawn_tied;

pub const KUBERNETES_VERSION: &str = "1.34.3";
pub const KUBERNETES_PROGRAMS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kubectl"];
pub const ETCD_VERSION: &str = "3.4.16";
/// As Go names it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// Has `install` fill `prefix` unless that was done before, and returns its `bin` folder.
///
/// Callers in all processes take turns, and none sees half an installation. A marker file says
/// that it is whole, because a conda prefix can't be built aside and renamed.
pub fn once(prefix: &Path, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let marker = prefix.join(".complete");
    if !marker.exists() {
        let parent = prefix.parent().context("the prefix has no parent")?;
        fs::create_dir_all(parent).with_context(|| format!("create {}", parent.display()))?;
        let lock = File::create(prefix.with_added_extension("lock"))?;
        lock.lock()?;
        if !marker.exists() {
            if prefix.exists() {
                fs::remove_dir_all(prefix)?;
            }
            install(prefix)?;
            File::create(marker)?;
        }
    }
    Ok(prefix.join("bin"))
}

pub fn from_conda(conda: &Path, packages: &[&str], prefix: &Path) -> Result<()> {
    progress(&format!("Installing {} into {}, once", packages.join(" "), prefix.display()));
    let mut create = Command::new(conda);
    create.args(["create", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"]);
    create.arg(prefix).args(packages);
    run_aloud(create)
}

/// The URLs of the folders that hold one release's files.
pub struct Releases {
    pub kubernetes: String,
    pub etcd: String,
}

impl Releases {
    pub fn official() -> Self {
        Self {
            kubernetes: format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{ARCH}"),
            etcd: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}"),
        }
    }

    /// Downloads etcd and the Kubernetes programs into `prefix/bin`.
    pub fn install(&self, prefix: &Path) -> Result<()> {
        let bin = prefix.join("bin");
        fs::create_dir_all(&bin)?;
        for name in KUBERNETES_PROGRAMS {
            let program =
                download_verified(&self.kubernetes, name, &format!("{name}.sha256"), &bin)?;
            fs::set_permissions(program, Permissions::from_mode(0o755))?;
        }

        let folder = format!("etcd-v{ETCD_VERSION}-linux-{ARCH}");
        let archive =
            download_verified(&self.etcd, &format!("{folder}.tar.gz"), "SHA256SUMS", prefix)?;
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(&archive).arg("-C").arg(bin);
        tar.args(["--no-same-owner", "--strip-components=1", &format!("{folder}/etcd")]);
        run_aloud(tar)?;
        Ok(fs::remove_file(archive)?)
    }
}

fn download_verified(base: &str, name: &str, checksums: &str, dir: &Path) -> Result<PathBuf> {
    // The tests of this file download from loopback, and shouldn't fill the test output.
    let remote = base.starts_with("https:");
    if remote {
        progress(&format!("Downloading {base}/{name} into {}, once", dir.display()));
    }
    let [list, file] = [checksums, name].map(|name| dir.join(name));
    download(&format!("{base}/{checksums}"), &list, "--silent")?;
    let published = fs::read_to_string(&list)?;
    fs::remove_file(list)?;
    // Kubernetes publishes a bare digest, and etcd lines of digest and name.
    let expected = published
        .lines()
        .find_map(|line| {
            let mut words = line.split_whitespace();
            let digest = words.next()?;
            words.next().is_none_or(|listed| listed == name).then_some(digest)
        })
        .with_context(|| format!("{base}/{checksums} doesn't list {name}"))?;

    let verbosity = if remote { "--progress-bar" } else { "--silent" };
    download(&format!("{base}/{name}"), &file, verbosity)?;
    let actual = sha256(&fs::read(&file)?);
    ensure!(actual == expected, "{name} has checksum {actual}, but {expected} is published");
    Ok(file)
}

fn download(url: &str, to: &Path, verbosity: &str) -> Result<()> {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--show-error", "--retry", "3", verbosity]);
    curl.args(["--proto-redir", "=https", "--noproxy", "127.0.0.1", url, "--output"]).arg(to);
    run_aloud(curl)
}

pub fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn run_aloud(mut command: Command) -> Result<()> {
    let shown = format!("{command:?}");
    command.stdin(Stdio::null()).stdout(io::stderr());
    let status = spawn_tied(command).wait()?;
    ensure!(status.success(), "{shown} ended with {status}");
    Ok(())
}

/// Not `eprintln!`, whose output the test runner holds back.
fn progress(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}
