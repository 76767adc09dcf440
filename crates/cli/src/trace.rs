//! `--trace FILE`: the libraries' spans as a timeline in Chrome's format, which Perfetto opens.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::mpsc::{self, Receiver, Sender};

use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};
use tracing::Level;
use tracing_chrome::{ChromeLayerBuilder, FlushGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Bytes of the timeline that are in memory at a time while it is stored.
const PIECE: u64 = 8 << 20;

/// A recording. It goes to a temporary file, since an object in a bucket cannot be appended to.
pub(crate) struct Trace {
    place: Location,
    spool: File,
    writer: FlushGuard,
    failures: Receiver<io::Error>,
}

/// Writes to a file until that fails, and then reports the failure: the layer would panic on it.
struct Spool(Option<File>, Sender<io::Error>);

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(Err(failure)) = self.0.as_mut().map(|file| file.write_all(bytes)) {
            self.0 = None;
            self.1.send(failure).ok();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Trace {
    pub(crate) fn start(file: &str) -> Result<Self> {
        crate::output::check_writable(file)?;
        let spool = tempfile::tempfile().map_err(cannot_spool)?;
        let builder = ChromeLayerBuilder::new().include_args(true).include_locations(false);
        let (sender, failures) = mpsc::channel();
        let file_copy = spool.try_clone().map_err(cannot_spool)?;
        let (layer, writer) = builder.writer(Spool(Some(file_copy), sender)).build();
        let ours = Targets::new().with_target("tpuft", Level::INFO);
        tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(layer).with(ours),
        )
        .map_err(|cause| Error::new("cannot start the trace").with_cause(cause))?;
        Ok(Self { place: Location::parse(file)?, spool, writer, failures })
    }

    /// Stores the timeline, and gives its place.
    pub(crate) fn finish(self) -> Result<Location> {
        let Self { place, mut spool, writer, failures } = self;
        drop(writer);
        failures.try_recv().map_or_else(|_| spool.rewind(), Err).map_err(cannot_spool)?;
        place.put_all(std::iter::from_fn(|| {
            let mut piece = Vec::new();
            match (&spool).take(PIECE).read_to_end(&mut piece) {
                Ok(0) => None,
                read => Some(read.map(|_| piece).map_err(cannot_spool)),
            }
        }))?;
        Ok(place)
    }
}

fn cannot_spool(cause: io::Error) -> Error {
    Error::new("cannot keep the trace in a temporary file")
        .with_cause(cause)
        .with_hint("set TMPDIR to a writable folder with free space")
}
