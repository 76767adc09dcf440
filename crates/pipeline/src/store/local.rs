//! The local disk as a store.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;

use super::Entry;
use crate::{Error, Result};

/// Marks a file that is still being written. Listings leave such files out.
const PARTIAL: &str = ".partial-";

#[derive(Debug)]
pub(super) struct File {
    file: fs::File,
    size: u64,
}

impl File {
    pub(super) fn new(file: fs::File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), file })
    }

    pub(super) fn open(path: &Path) -> Result<Option<Self>> {
        // Opening a named pipe would wait for a writer, so the kind is checked first.
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) if is_absent(&error) => return Ok(None),
            Err(error) => return Err(failure("open", path, error)),
        };
        if !metadata.is_file() {
            let kind = if metadata.is_dir() { "a folder" } else { "a pipe or a device" };
            return Err(Error::new(format!("{}: expected a file, found {kind}", path.display()))
                .with_hint("name a regular file"));
        }
        match fs::File::open(path).and_then(Self::new) {
            Err(error) if is_absent(&error) => Ok(None),
            result => result.map(Some).map_err(|error| failure("open", path, error)),
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map_err(|error| {
            Error::new(format!("cannot read bytes {range:?}"))
                .with_cause(error)
                .with_hint("make sure that nothing changes the file while tpuft reads it")
        })?;
        Ok(bytes.into())
    }

    #[allow(unsafe_code)]
    pub(super) fn map(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let mut options = memmap2::MmapOptions::new();
        options.offset(range.start).len((range.end - range.start) as usize).populate();
        // SAFETY: `Object::map` is for objects that are replaced whole and never changed in place,
        // so the mapped bytes stay as they are.
        let map = unsafe { options.map(&self.file) };
        map.map(Bytes::from_owner)
            .map_err(|error| Error::new(format!("cannot map bytes {range:?}")).with_cause(error))
    }
}

#[derive(Clone, Copy)]
pub(super) enum IfExists {
    Replace,
    Keep,
}

/// Writes beside the target and then links it into place. Says whether it was written.
pub(super) fn write(
    path: &Path,
    pieces: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>,
    if_exists: IfExists,
) -> Result<bool> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let failed = |error| failure("write", path, error);
    fs::create_dir_all(folder).map_err(failed)?;
    let mut file = tempfile::Builder::new()
        .prefix(PARTIAL)
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(failed)?;
    for piece in pieces {
        file.as_file_mut().write_all(piece?.as_ref()).map_err(failed)?;
    }
    file.as_file().sync_data().map_err(failed)?;
    let placed = match if_exists {
        IfExists::Replace => file.persist(path),
        IfExists::Keep => file.persist_noclobber(path),
    };
    match placed {
        Ok(_) => fs::File::open(folder).and_then(|f| f.sync_all()).map(|()| true).map_err(failed),
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(failed(refusal.error)),
    }
}

pub(super) fn sweep(path: &Path) -> Result<()> {
    let mut partial = names(path)?.into_iter().filter(|name| name.starts_with(PARTIAL));
    partial.try_for_each(|name| delete(&path.join(name)))
}

pub(super) fn list(path: &Path) -> Result<Vec<Entry>> {
    let whole = names(path)?.into_iter().filter(|name| !name.starts_with(PARTIAL));
    Ok(whole.map(|name| Entry { is_folder: path.join(&name).is_dir(), name, size: None }).collect())
}

fn names(path: &Path) -> Result<Vec<String>> {
    let name = |child: io::Result<fs::DirEntry>| Ok(child?.file_name().to_string_lossy().into());
    match fs::read_dir(path).and_then(|children| children.map(name).collect::<io::Result<Vec<_>>>())
    {
        Ok(mut names) => {
            names.sort();
            Ok(names)
        }
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        Err(error) => Err(failure("list", path, error)),
    }
}

pub(super) fn delete(path: &Path) -> Result<()> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match result {
        Err(error) if !is_absent(&error) => Err(failure("delete", path, error)),
        _ => Ok(()),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn failure(verb: &str, path: &Path, cause: io::Error) -> Error {
    let hint = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "the disk is full: free some space or choose another folder, and run the command again"
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "check the permissions, or choose another folder"
        }
        _ => "check the path, and that each folder in it is a folder",
    };
    Error::new(format!("cannot {verb} {}", path.display())).with_cause(cause).with_hint(hint)
}
