//! The first pass: each job tokenizes a stretch of a split's source into parts.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};

use rayon::ThreadPool;

use super::collect::Collector;
use super::encode::{Encoded, ExampleEncoder};
use super::parallel;
use super::part::{Part, Receipt};
use super::plan::SplitPlan;
use super::settings::Settings;
use super::work::Work;
use crate::progress::Bar;
use crate::source::{Chunk, Unit};
use crate::task::{Item, Reader};
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

/// How many units of a source in a bucket are fetched at once for a job, and the size of the largest
/// that is fetched before its turn.
const READ_AHEAD: usize = 16;
const SMALL_UNIT: u64 = 4 << 20;

/// One split's source, ready to read.
pub(super) struct Source<'a> {
    pub split: &'a SplitPlan,
    pub reader: &'a Reader,
}

/// What the jobs of a build share.
pub(super) struct Scatter<'a> {
    settings: &'a Settings,
    tokenizer: &'a Tokenizer,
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
    pub(super) fn new(
        settings: &'a Settings,
        tokenizer: &'a Tokenizer,
        work: &'a Work,
        pool: &'a ThreadPool,
    ) -> Self {
        let (encoders, resumed, refused) = Default::default();
        Self { settings, tokenizer, work, pool, encoders, resumed, refused }
    }

    /// Runs the given jobs of a split.
    pub(super) fn split(&self, source: &Source, jobs: &[usize], bar: &dyn Bar) -> Result<()> {
        let threads = self.pool.current_num_threads();
        // Each job holds a part in memory, so only enough run to keep the pool fed while some of
        // them read or write.
        let at_once = threads.min(2 + threads / 24).min(jobs.len()).max(1);
        let window = 2 + threads.div_ceil(at_once);
        let run = |n: usize, is_moot: &dyn Fn() -> bool| {
            self.run(&Job { source, number: jobs[n], window, bar, is_moot })
        };
        parallel::each(jobs.len(), at_once, run).map(drop)
    }

    /// Writes those parts of a job that are not there yet. Running it twice, or on two machines at
    /// once, does no harm.
    fn run(&self, job: &Job) -> Result<()> {
        let (mut parts, mut chunks_done) = (0, 0);
        while let Some(receipt) = Receipt::find(self.work, &job.part_name(parts))? {
            let Part { chunks, source_bytes, last, .. } = receipt.part;
            job.bar.skip(source_bytes);
            self.resumed.fetch_add(source_bytes, Relaxed);
            (parts, chunks_done) = (parts + 1, chunks_done + chunks);
            if last {
                return Ok(());
            }
        }
        thread::scope(|scope| {
            // A compressed stream has no other way in than from its start.
            let mut chunks = job.chunks(scope);
            chunks.by_ref().take(chunks_done).try_for_each(|chunk| chunk.map(drop))?;
            self.write_parts(job, chunks, parts)
        })
    }

    /// Writes the rest of a job's parts, after the first `parts`.
    fn write_parts(
        &self,
        job: &Job,
        chunks: impl Iterator<Item = Result<Chunk>>,
        mut parts: usize,
    ) -> Result<()> {
        let mut collector = Collector::new(self.settings);
        let mut finish = |collector: &mut Collector, last| -> Result<()> {
            let _span = tracing::info_span!("scatter").entered();
            let name = job.part_name(parts);
            let (bytes, receipt) = self.pool.install(|| collector.finish(name, last));
            self.work.put(&receipt.part.name, bytes)?;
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
        let _span = tracing::info_span!("tokenize").entered();
        let idle = lock(&self.encoders).pop();
        let mut encoder =
            idle.map_or_else(|| ExampleEncoder::new(self.settings, self.tokenizer), Ok)?;
        let mut encoded = Encoded { source_bytes: chunk.bytes(), ..Encoded::default() };
        // A store that fails to give a clip says nothing about the data.
        let mut refused = true;
        let mut visit = |item: Item| {
            let fault = match item {
                Item::Example(example) => encoder
                    .add(&example, source.split.extras.answers, &mut encoded)
                    .inspect_err(|_| refused = example.clip.is_none())?,
                Item::Bad(record) => Some(record),
            };
            match fault {
                Some(record) if self.settings.skip_bad_records => encoded.reject(&record),
                Some(record) => return Err(record.error),
                None => {}
            }
            Ok(())
        };
        if let Err(error) = source.reader.read(&chunk, &mut visit) {
            self.refused.fetch_or(refused, Relaxed);
            return Err(error);
        }
        lock(&self.encoders).push(encoder);
        Ok(encoded)
    }
}

struct Job<'a> {
    source: &'a Source<'a>,
    number: usize,
    /// How many of its chunks may be under way at once.
    window: usize,
    bar: &'a dyn Bar,
    is_moot: &'a dyn Fn() -> bool,
}

impl<'a> Job<'a> {
    fn part_name(&self, part: usize) -> String {
        self.source.split.part_name(self.number, part)
    }

    fn chunks<'s>(&self, scope: &'s Scope<'s, '_>) -> impl Iterator<Item = Result<Chunk>>
    where
        'a: 's,
    {
        let Source { split, reader } = *self.source;
        let units = split.units_of(self.number);
        let is_early = split.is_remote && units.iter().all(|unit| unit.bytes() <= SMALL_UNIT);
        let fetch = move |unit: &Unit| tracing::info_span!("read").in_scope(|| reader.chunks(unit));
        parallel::ahead(scope, units, if is_early { READ_AHEAD } else { 0 }, fetch).flat_map(
            |chunks| {
                let (chunks, error) = match chunks {
                    Ok(chunks) => (Some(chunks), None),
                    Err(error) => (None, Some(Err(error))),
                };
                chunks.into_iter().flatten().chain(error)
            },
        )
    }
}
