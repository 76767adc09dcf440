//! Beam search for one prompt. It keeps and ends beams as transformers does by default.

#[derive(Clone, Debug, Default)]
struct Beam {
    ids: Vec<u32>,
    /// While it runs, its log probability. Once it has ended, that over its penalised length.
    score: f32,
}

pub(super) struct Search {
    width: usize,
    length_penalty: f64,
    /// Both are best first. Nothing runs once the search is over.
    running: Vec<Beam>,
    ended: Vec<Beam>,
}

impl Search {
    pub(super) fn new(width: usize, length_penalty: f64) -> Self {
        Self { width, length_penalty, running: vec![Beam::default()], ended: Vec::new() }
    }

    pub(super) fn is_over(&self) -> bool {
        self.running.is_empty()
    }

    /// Takes a line of log probabilities for each of `width` sequences, and gives for each
    /// sequence the one that it goes on from, and with which token.
    pub(super) fn advance(
        &mut self,
        log_probabilities: &[f32],
        has_ended: impl Fn(&[u32]) -> bool,
    ) -> Vec<(usize, u32)> {
        let mut moves = Vec::new();
        let mut running = Vec::new();
        for (rank, (score, parent, id)) in
            self.candidates(log_probabilities).into_iter().enumerate()
        {
            let beam = Beam { ids: [&self.running[parent].ids[..], &[id]].concat(), score };
            if has_ended(&beam.ids) {
                let score = self.penalised(&beam);
                self.ended.extend((rank < self.width).then_some(Beam { score, ..beam }));
            } else if running.len() < self.width {
                running.push(beam);
                moves.push((parent, id));
            }
        }
        self.ended.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.ended.truncate(self.width);

        let worst = self.ended.get(self.width - 1).map_or(f32::MIN, |beam| beam.score);
        let may_improve = running.first().is_some_and(|best| self.penalised(best) > worst);
        self.running = if may_improve { running } else { Vec::new() };
        moves.resize(self.width, (0, 0));
        moves
    }

    /// The ids of the beams that have ended, best first.
    pub(super) fn results(&self) -> impl Iterator<Item = &[u32]> {
        self.ended.iter().map(|beam| &beam.ids[..])
    }

    /// The best ways to go on, as score, beam and token. There are twice as many as beams, since
    /// each beam may take the end id.
    fn candidates(&self, log_probabilities: &[f32]) -> Vec<(f32, usize, u32)> {
        let lines = log_probabilities.chunks(log_probabilities.len() / self.width);
        let (mut best, mut floor) = (Vec::<(f32, usize, u32)>::new(), f32::NEG_INFINITY);
        for (parent, (beam, line)) in self.running.iter().zip(lines).enumerate() {
            for (id, score) in (0..).zip(line.iter().map(|x| beam.score + x)) {
                if score > floor {
                    best.insert(
                        best.partition_point(|other| other.0 >= score),
                        (score, parent, id),
                    );
                    best.truncate(2 * self.width);
                    floor = best.get(2 * self.width - 1).map_or(floor, |last| last.0);
                }
            }
        }
        best
    }

    fn penalised(&self, beam: &Beam) -> f32 {
        beam.score / (beam.ids.len() as f64).powf(self.length_penalty) as f32
    }
}
