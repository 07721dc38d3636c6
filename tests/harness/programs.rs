//! Finds the programs that the harness runs.

use std::env;
use std::path::PathBuf;

use super::install::{self, ETCD_VERSION, KUBERNETES_PROGRAMS, KUBERNETES_VERSION, Releases};

/// etcd, kube-apiserver, kube-controller-manager or kubectl: from `KUBEBUILDER_ASSETS`, else from
/// PATH, else in a pinned version that is installed on first use.
pub fn path(name: &str) -> PathBuf {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|dir| !dir.is_empty()) {
        let program = PathBuf::from(assets).join(name);
        if program.is_file() {
            return program;
        }
        // envtest's bundles come without that one.
        assert!(
            name == "kube-controller-manager",
            "{} doesn't exist: correct KUBEBUILDER_ASSETS, or unset it to have {name} installed",
            program.display()
        );
    }
    // A lone kubectl on PATH is often too far from the server's version.
    let complete = KUBERNETES_PROGRAMS.iter().chain(&["etcd"]).all(|name| on_path(name).is_some());
    on_path(name).filter(|_| complete).unwrap_or_else(|| pinned().join(name))
}

/// Any other program: from PATH, else installed once from conda-forge's `conda_package`.
pub fn tool(name: &str, conda_package: &str) -> PathBuf {
    on_path(name).unwrap_or_else(|| {
        let bin = install::once(&cache().join(conda_package.replace('=', "-")), |prefix| {
            let conda = conda().ok_or_else(|| {
                anyhow::anyhow!("put it on PATH, or install micromamba to get {conda_package}")
            })?;
            install::from_conda(&conda, &[conda_package], prefix)
        });
        bin.unwrap_or_else(|error| panic!("{name} is needed: {error:#}")).join(name)
    })
}

fn pinned() -> PathBuf {
    let prefix = cache().join(format!("kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}"));
    let installed = install::once(&prefix, |prefix| match conda() {
        Some(conda) => {
            let server = format!("kubernetes-server={KUBERNETES_VERSION}");
            let client = format!("kubernetes-client={KUBERNETES_VERSION}");
            install::from_conda(
                &conda,
                &[&server, &client, &format!("etcd={ETCD_VERSION}")],
                prefix,
            )
        }
        None if cfg!(target_os = "linux") => Releases::official().install(prefix),
        None => anyhow::bail!("kube-apiserver is released for Linux only; install micromamba"),
    });
    installed.unwrap_or_else(|error| {
        panic!(
            "can't install the control plane: {error:#}\n\
             To use your own, set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl."
        )
    })
}

fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

pub fn cache() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .expect("set HOME or XDG_CACHE_HOME, so that programs can be installed there")
        .join("quotaview")
}
