//! The first pass: each job tokenizes a stretch of a split's source into parts.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::ThreadPool;

use super::collect::Collector;
use super::encode::{Encoded, ExampleEncoder};
use super::parallel;
use super::part::{Part, Receipt};
use super::settings::Settings;
use super::tally::Tally;
use super::work::Work;
use crate::progress::Bar;
use crate::source::{Chunk, Unit};
use crate::task::{Item, Reader};
use crate::{Error, Result};

/// Groups a source's units into jobs of about `bytes` each. A longer stream is one job.
fn jobs(units: &[Unit], bytes: u64) -> Vec<&[Unit]> {
    let (mut jobs, mut start, mut size) = (Vec::new(), 0, 0);
    for (number, unit) in units.iter().enumerate() {
        size += unit.bytes();
        if size >= bytes || number + 1 == units.len() {
            jobs.push(&units[start..=number]);
            (start, size) = (number + 1, 0);
        }
    }
    jobs
}

/// One split's source, ready to read.
pub(super) struct Source<'a> {
    pub name: &'a str,
    /// Whether references and groups are kept.
    pub answers: bool,
    pub reader: &'a Reader,
}

/// What the jobs of a build share.
pub(super) struct Scatter<'a> {
    settings: &'a Settings,
    work: &'a Work,
    pool: &'a ThreadPool,
    /// Those not in use. They outlive jobs and splits, so that their word caches stay warm.
    encoders: Mutex<Vec<ExampleEncoder<'a>>>,
    /// Bytes of source that an earlier build had tokenized.
    pub resumed: AtomicU64,
    /// Whether a record was refused. The same data would be refused again.
    pub refused: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Scatter<'a> {
    pub(super) fn new(settings: &'a Settings, work: &'a Work, pool: &'a ThreadPool) -> Self {
        let (encoders, resumed, refused) = Default::default();
        Self { settings, work, pool, encoders, resumed, refused }
    }

    /// Runs all the jobs of a split, and gives its parts in source order.
    pub(super) fn split(&self, source: &Source, bar: &dyn Bar) -> Result<(Vec<Part>, Tally)> {
        let jobs = jobs(source.reader.units(), self.settings.sizes.job);
        let threads = self.pool.current_num_threads();
        // Each job holds a part in memory, so only enough run to keep the pool fed while some of
        // them read or write.
        let at_once = threads.min(2 + threads / 24).min(jobs.len()).max(1);
        let window = 2 + threads.div_ceil(at_once);
        let tally = Mutex::new(Tally::default());
        let parts = parallel::each(jobs.len(), at_once, |number, is_moot| {
            let job = Job { source, number, units: jobs[number], window, bar, is_moot };
            let mut parts = Vec::new();
            self.run(&job, &mut |receipt| {
                lock(&tally).add(&receipt.tally);
                parts.push(receipt.part);
            })?;
            Ok(parts)
        })?;
        Ok((parts.concat(), std::mem::take(&mut lock(&tally))))
    }

    /// Writes those parts of a job that are not there yet, and hands the receipts of all to `done`.
    /// Running it twice, or on two machines at once, does no harm.
    fn run(&self, job: &Job, done: &mut dyn FnMut(Receipt)) -> Result<()> {
        let (mut parts, mut chunks_done) = (0, 0);
        while let Some(receipt) = Receipt::find(self.work, &job.part_name(parts))? {
            let Part { chunks, source_bytes, last, .. } = receipt.part;
            job.bar.skip(source_bytes);
            self.resumed.fetch_add(source_bytes, Relaxed);
            (parts, chunks_done) = (parts + 1, chunks_done + chunks);
            done(receipt);
            if last {
                return Ok(());
            }
        }
        // A compressed stream has no other way in than from its start.
        let mut chunks = job.chunks();
        chunks.by_ref().take(chunks_done).try_for_each(|chunk| chunk.map(drop))?;

        let mut collector = Collector::new(self.settings);
        let mut finish = |collector: &mut Collector, last| -> Result<()> {
            let (bytes, receipt) = collector.finish(job.part_name(parts), last);
            self.work.put(&receipt.part.name, bytes)?;
            done(receipt);
            parts += 1;
            Ok(())
        };
        self.encode_in_order(job, chunks, &mut |encoded| {
            if collector.is_full() {
                finish(&mut collector, false)?;
            }
            collector.add(&encoded);
            job.bar.advance(encoded.source_bytes);
            Ok(())
        })?;
        finish(&mut collector, true)
    }

    /// Tokenizes chunks on the pool, a window of them at a time, and hands them on in order.
    fn encode_in_order(
        &self,
        job: &Job,
        mut chunks: impl Iterator<Item = Result<Chunk>>,
        take: &mut dyn FnMut(Encoded) -> Result<()>,
    ) -> Result<()> {
        let source = job.source;
        self.pool.in_place_scope(|scope| {
            let (mut waiting, mut readable) = (VecDeque::new(), true);
            loop {
                while readable && waiting.len() < job.window {
                    let Some(chunk) = chunks.next() else { break };
                    readable = chunk.is_ok();
                    let (sender, receiver) = crossbeam_channel::bounded(1);
                    waiting.push_back(receiver);
                    // Nobody listens once an earlier chunk has failed.
                    let encode = move || drop(sender.send(self.encode(source, chunk)));
                    match self.pool.current_num_threads() {
                        1 => encode(),
                        _ => scope.spawn(|_| encode()),
                    }
                }
                let Some(receiver) = waiting.pop_front() else { return Ok(()) };
                match receiver.recv() {
                    Ok(encoded) if !(job.is_moot)() => take(encoded?)?,
                    // The earlier failure, or the scope's panic, is what the caller sees.
                    _ => return Err(Error::new("the job was abandoned")),
                }
            }
        })
    }

    fn encode(&self, source: &Source, chunk: Result<Chunk>) -> Result<Encoded> {
        let chunk = chunk?;
        let idle = lock(&self.encoders).pop();
        let mut encoder = idle.unwrap_or_else(|| ExampleEncoder::new(self.settings));
        let mut encoded = Encoded { source_bytes: chunk.bytes(), ..Encoded::default() };
        let mut visit = |item: Item| match item {
            Item::Example(example) => encoder.add(&example, source.answers, &mut encoded),
            Item::Bad(record) if self.settings.skip_bad_records => {
                encoded.reject(&record);
                Ok(())
            }
            Item::Bad(record) => Err(record.error),
        };
        source
            .reader
            .read(&chunk, &mut visit)
            .inspect_err(|_| self.refused.store(true, Relaxed))?;
        lock(&self.encoders).push(encoder);
        Ok(encoded)
    }
}

struct Job<'a> {
    source: &'a Source<'a>,
    number: usize,
    units: &'a [Unit],
    /// How many of its chunks may be under way at once.
    window: usize,
    bar: &'a dyn Bar,
    is_moot: &'a dyn Fn() -> bool,
}

impl Job<'_> {
    fn part_name(&self, part: usize) -> String {
        format!("{}-{:05}-{part:05}.part", self.source.name, self.number)
    }

    fn chunks(&self) -> impl Iterator<Item = Result<Chunk>> {
        self.units.iter().flat_map(|unit| {
            let (chunks, error) = match self.source.reader.chunks(unit) {
                Ok(chunks) => (Some(chunks), None),
                Err(error) => (None, Some(Err(error))),
            };
            chunks.into_iter().flatten().chain(error)
        })
    }
}
