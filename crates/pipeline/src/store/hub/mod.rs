//! Files from the Hugging Face hub, kept in the folder layout that its other clients use.
//!
//! A branch is resolved to a commit once, and later files come from that commit. So a model's files
//! always belong together, and a file that is already on disk costs no request.

mod download;
mod http;
mod model;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use self::http::{Client, Reply};
pub use self::model::ModelFiles;
use super::Location;
use crate::progress::Sink;
use crate::{Error, Result};

/// A hub, and the folder that holds what was downloaded from it.
#[derive(Clone, Debug)]
pub struct Hub {
    client: Client,
    folder: PathBuf,
    offline: bool,
}

/// A model or a data set at one revision.
#[derive(Clone, Debug)]
struct Repo {
    is_dataset: bool,
    id: String,
    revision: String,
}

/// What the disk knows of a file.
enum Cached {
    Present(Location),
    Absent,
    Unknown,
}

impl Hub {
    /// The hub that `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME`, `HF_HUB_CACHE`, `HF_HUB_OFFLINE` and
    /// `HF_HUB_DOWNLOAD_TIMEOUT` describe.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name| lookup(name).filter(|value| !value.trim().is_empty());
        let user = PathBuf::from(get("HOME").unwrap_or_default());
        let path = |name| {
            get(name).map(|text| text.strip_prefix("~/").map_or((&text).into(), |p| user.join(p)))
        };
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache")).join("huggingface")
        });
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = get("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file).ok());
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        let endpoint = get("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let seconds = get("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(30).max(1).into());
        let offline = get("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            client: Client::new(&endpoint, token, patience),
            folder: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            offline: matches!(offline.as_str(), "1" | "on" | "yes" | "true"),
        }
    }

    /// One file of a data set, downloaded if it is not on disk yet.
    pub fn dataset_file(
        &self,
        repo: &str,
        revision: &str,
        path: &str,
        sink: &dyn Sink,
    ) -> Result<Location> {
        self.file(&Repo::new(true, repo, revision)?, path, sink)?.ok_or_else(|| {
            Error::new(format!("the hub has no {path} in the data set {repo} at {revision}"))
                .with_hint("check the names of the data set, the revision and the file")
        })
    }

    /// The paths of all files in a data set, sorted. For a branch this asks the hub, and later
    /// downloads come from the commit that it named.
    pub fn dataset_files(
        &self,
        repo: &str,
        revision: &str,
        sink: &dyn Sink,
    ) -> Result<Vec<String>> {
        let repo = Repo::new(true, repo, revision)?;
        let saved = match self.commit(&repo)? {
            Some(commit) => self.listing(&repo, &commit).try_read()?,
            None => None,
        };
        let saved = saved.and_then(|bytes| serde_json::from_slice::<Vec<String>>(&bytes).ok());
        match saved {
            Some(paths) if self.offline || is_commit(revision) => Ok(paths),
            Some(paths) => self.list(&repo).or_else(|error| {
                sink.warn(&format!("{error}; using the files that {} had last time", repo.id));
                Ok(paths)
            }),
            None => self.list(&repo),
        }
    }

    fn list(&self, repo: &Repo) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Info {
            sha: Option<String>,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let what = format!("the list of files in {}", repo.id);
        self.check_online(&what)?;
        let revision = http::escape(&repo.revision).replace('/', "%2F");
        let path = format!("/api/datasets/{}/revision/{revision}", repo.id);
        let body = self.client.retrying(&what, |_| match self.client.get(&path, 0)? {
            Reply::Found(found) => found.into_bytes().map(Some),
            Reply::Missing { .. } => Ok(None),
        })?;
        let body = body.ok_or_else(|| {
            Error::new(format!("the hub has no data set {} at {}", repo.id, repo.revision))
                .with_hint("check the name and the revision")
        })?;
        let info: Info = serde_json::from_slice(&body).map_err(|error| {
            Error::new(format!("cannot read {what}"))
                .with_cause(error)
                .with_hint("check HF_ENDPOINT")
        })?;
        let mut paths: Vec<_> = info.siblings.into_iter().map(|file| file.rfilename).collect();
        paths.sort();
        let commit = self.pin(repo, info.sha.filter(|sha| is_commit(sha)))?;
        self.listing(repo, &commit).put(serde_json::json!(paths).to_string().as_bytes())?;
        Ok(paths)
    }

    /// The file, or `None` if the hub says that there is no such file or repository.
    fn file(&self, repo: &Repo, path: &str, sink: &dyn Sink) -> Result<Option<Location>> {
        match self.cached(repo, path)? {
            Cached::Present(location) => return Ok(Some(location)),
            Cached::Absent => return Ok(None),
            Cached::Unknown => {}
        }
        let what = format!("{path} of {}", repo.id);
        self.check_online(&what)?;
        let revision = self.commit(repo)?.filter(|commit| is_commit(commit));
        let url = format!(
            "/{}{}/resolve/{}/{}",
            if repo.is_dataset { "datasets/" } else { "" },
            repo.id,
            http::escape(revision.as_ref().unwrap_or(&repo.revision)).replace('/', "%2F"),
            http::escape(path),
        );
        let root = self.root(repo);
        let fetched = download::fetch(&self.client, &url, &root.join("blobs"), &what, sink)?;
        let commit = revision.or(fetched.commit);
        let Some(blob) = fetched.blob else {
            if commit.is_some() {
                self.pin(repo, commit)?;
                self.mark_absent(repo, path)?;
            }
            return Ok(None);
        };
        let link = root.join("snapshots").join(self.pin(repo, commit)?).join(path);
        let up = "../".repeat(path.split('/').count() + 1);
        download::link(&Path::new(&up).join("blobs").join(blob), &link)?;
        Ok(Some(link.into()))
    }

    fn cached(&self, repo: &Repo, path: &str) -> Result<Cached> {
        if !is_relative(path) {
            return Err(Error::usage(format!("`{path}` is not a file's path in a repository"))
                .with_hint("write it like `data/train.parquet`"));
        }
        let Some(commit) = self.commit(repo)? else { return Ok(Cached::Unknown) };
        let under = |kind: &str| self.root(repo).join(kind).join(&commit).join(path);
        Ok(if under("snapshots").is_file() {
            Cached::Present(under("snapshots").into())
        } else if under(".no_exist").is_file() {
            Cached::Absent
        } else {
            Cached::Unknown
        })
    }

    /// Remembers that the pinned commit lacks a file.
    fn mark_absent(&self, repo: &Repo, path: &str) -> Result<()> {
        let Some(commit) = self.commit(repo)?.filter(|commit| is_commit(commit)) else {
            return Ok(());
        };
        Location::from(self.root(repo).join(".no_exist").join(commit).join(path)).put(b"")
    }

    /// The snapshot that the revision stands for, if it has been resolved.
    fn commit(&self, repo: &Repo) -> Result<Option<String>> {
        if is_commit(&repo.revision) {
            return Ok(Some(repo.revision.clone()));
        }
        let text = self.reference(repo).try_read()?;
        let text = text.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        Ok(text.filter(|name| is_relative(name)))
    }

    /// Records which snapshot the revision stands for. A plain file server names no commit, and
    /// then the snapshot is named after the revision.
    fn pin(&self, repo: &Repo, commit: Option<String>) -> Result<String> {
        if is_commit(&repo.revision) {
            return Ok(repo.revision.clone());
        }
        let commit = commit.unwrap_or_else(|| repo.revision.replace('/', "--"));
        if self.commit(repo)?.as_ref() != Some(&commit) {
            self.reference(repo).put(commit.as_bytes())?;
        }
        Ok(commit)
    }

    fn check_online(&self, what: &str) -> Result<()> {
        if !self.offline {
            return Ok(());
        }
        let folder = self.folder.display();
        Err(Error::new(format!("{what} is not in {folder}, and HF_HUB_OFFLINE is set"))
            .with_hint("unset HF_HUB_OFFLINE, or name a local folder that holds the files"))
    }

    fn root(&self, repo: &Repo) -> PathBuf {
        let kind = if repo.is_dataset { "datasets" } else { "models" };
        self.folder.join(format!("{kind}--{}", repo.id.replace('/', "--")))
    }

    fn reference(&self, repo: &Repo) -> Location {
        self.root(repo).join("refs").join(&repo.revision).into()
    }

    fn listing(&self, repo: &Repo, commit: &str) -> Location {
        self.root(repo).join(".tpuft-listings").join(commit).into()
    }
}

impl Repo {
    fn new(is_dataset: bool, id: &str, revision: &str) -> Result<Self> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if id.split('/').count() > 2 || !id.split('/').all(is_name) || !is_relative(revision) {
            return Err(Error::usage(format!("`{id}` at `{revision}` is not a name on the hub"))
                .with_hint("a hub id looks like `google-t5/t5-small`"));
        }
        Ok(Self { is_dataset, id: id.into(), revision: revision.into() })
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

/// Whether a path stays inside the folder that it is joined to.
fn is_relative(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
