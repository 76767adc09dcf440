//! Compiled programs kept on disk, so that a warm start takes a second rather than minutes.
//!
//! An entry is the executable followed by its checksum, and is named by a hash of everything that
//! shapes it. The cache only saves time: any trouble with it is a warning and a compilation.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{cmp, env};

use sha2::{Digest, Sha256};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::{PluginFile, home};

const LIMIT_VARIABLE: &str = "TPUFT_EXECUTABLE_CACHE_MB";
const DEFAULT_LIMIT_MB: u64 = 2048;

pub(super) struct ExecutableCache {
    folder: PathBuf,
    limit: u64,
    /// Everything but the program and its options that the compiler's output depends on.
    compiler: String,
}

pub(super) struct Entry<'a> {
    cache: &'a ExecutableCache,
    path: PathBuf,
}

impl ExecutableCache {
    /// Gives `None` if the user turned the cache off, or wants the compiler to run for its dumps.
    pub(super) fn open(plugin: &PluginFile, version: &str, device: &str) -> Result<Option<Self>> {
        let megabytes = match env::var(LIMIT_VARIABLE) {
            Ok(text) => text.parse().map_err(|_| {
                Error::usage(format!("{LIMIT_VARIABLE} is `{text}`, which is not a whole number"))
                    .with_hint("give the size in megabytes, or 0 to keep no compiled programs")
            })?,
            Err(_) => DEFAULT_LIMIT_MB,
        };
        let flags =
            ["XLA_FLAGS", "LIBTPU_INIT_ARGS"].map(|name| env::var(name).unwrap_or_default());
        if megabytes == 0 || flags[0].contains("--xla_dump_to") {
            return Ok(None);
        }
        // Hashing half a gigabyte at each start would cost more than the cache saves, and the CPU
        // plugin reports no build of its own.
        let file = fs::metadata(plugin.path()).map(|file| (file.len(), file.modified().ok())).ok();
        let compiler = format!("{file:?} {version:?} {device:?} {flags:?} {:?}", host_cpu());
        Ok(Some(Self::new(
            home()?.join("executables"),
            megabytes.saturating_mul(1 << 20),
            compiler,
        )))
    }

    pub(super) fn new(folder: PathBuf, limit: u64, compiler: String) -> Self {
        Self { folder, limit, compiler }
    }

    pub(super) fn entry(&self, program: &str, options: &[u8]) -> Entry<'_> {
        let mut hash = Sha256::new();
        for part in [self.compiler.as_bytes(), options, program.as_bytes()] {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Entry { cache: self, path: self.folder.join(format!("{:x}", hash.finalize())) }
    }

    /// Deletes the entries that were used longest ago, but never the newest.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((cmp::Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (index, (_, size, path)) in files.iter().enumerate() {
            total += size;
            if index > 0 && total > self.limit {
                // Another process may be trimming too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    pub(super) fn load<T, E: Display>(
        &self,
        deserialize: impl FnOnce(&[u8]) -> Result<T, E>,
        sink: &dyn Sink,
    ) -> Option<T> {
        let bytes = fs::read(&self.path).ok()?;
        let loaded = match bytes.split_last_chunk() {
            Some((body, sum)) if xxh3_64(body) == u64::from_le_bytes(*sum) => {
                deserialize(body).map_err(|error| format!("does not load ({error})"))
            }
            _ => Err("is damaged".into()),
        };
        // The time of last use decides what `trim` keeps.
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        let place = self.path.display();
        let warn = |why| sink.warn(&format!("the compiled program {place} {why}; compiling again"));
        loaded.map_err(warn).ok()
    }

    pub(super) fn store(&self, serialized: Result<Vec<u8>, impl Display>, sink: &dyn Sink) {
        let folder = &self.cache.folder;
        let write = || {
            let bytes = serialized.map_err(|error| io::Error::other(error.to_string()))?;
            fs::create_dir_all(folder)?;
            // No fsync: the checksum catches a write that a crash tore.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&bytes)?;
            file.write_all(&xxh3_64(&bytes).to_le_bytes())?;
            file.persist(&self.path)?.set_modified(SystemTime::now())?;
            self.cache.trim()
        };
        if let Err(error) = write() {
            sink.warn(&format!(
                "cannot keep the compiled program in {}: {error}",
                folder.display()
            ));
        }
    }
}

/// CPU code uses every instruction that this processor has, and a home folder may be shared.
fn host_cpu() -> Vec<String> {
    let file = File::open("/proc/cpuinfo").map(io::BufReader::new);
    let lines = file.into_iter().flat_map(io::BufRead::lines).map_while(Result::ok);
    let wanted = |line: &String| ["model", "flags", "Features"].iter().any(|k| line.starts_with(k));
    lines.take_while(|line| !line.is_empty()).filter(wanted).collect()
}

#[cfg(test)]
mod tests {
    use tpuft_pipeline::progress::Silent;

    use super::*;

    #[test]
    fn entries_are_told_apart_and_the_least_recently_used_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ExecutableCache::new(folder.path().into(), 250, "one".into());
        let store = |program| cache.entry(program, b"").store(Ok::<_, &str>(vec![7; 100]), &Silent);
        let found = |entry: Entry| entry.load(|bytes| Ok::<_, &str>(bytes.len()), &Silent);
        store("a");
        store("b");
        assert_eq!(found(cache.entry("a", b"")), Some(100));
        store("c");
        assert_eq!(
            ["a", "b", "c"].map(|p| found(cache.entry(p, b""))),
            [Some(100), None, Some(100)]
        );
        assert_eq!(found(cache.entry("a", b"other options")), None);
        let other = ExecutableCache::new(folder.path().into(), 250, "another compiler".into());
        assert_eq!(found(other.entry("a", b"")), None);
    }
}
