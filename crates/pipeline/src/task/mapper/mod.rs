//! From one record to its examples.

mod clip;

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::clips::Audio;
use super::file::{Choices, Definition};
use super::labels::Labels;
use super::template::{Scene, Template};
use super::{Content, Objective};
use crate::source::{Record, Value, Wanted, excerpt, listed, truth};
use crate::{Error, Result};

/// The most fields that a task may read. The JSON reader keeps a bit for each.
const MAX_FIELDS: usize = 128;

/// A task's templates, compiled.
#[derive(Debug)]
pub(super) struct Mapper {
    wanted: Wanted,
    inputs: Option<Template>,
    targets: Template,
    references: Vec<Template>,
    group: Option<Template>,
    train_if: Option<Template>,
    every_target: bool,
    labels: Option<Labels>,
    shorten: Option<String>,
    tokenized: bool,
    /// For speech, where in its file a clip starts.
    offset: Option<Template>,
}

/// What one record gave. It is reused from record to record.
#[derive(Default)]
pub(super) struct Rendered {
    inputs: String,
    shorten: Option<Range<usize>>,
    /// The target of each example.
    pub targets: Texts,
    pub references: Texts,
    pub group: Option<u64>,
    /// Where the record holds an audio file, if `inputs` is not its path.
    audio: Option<usize>,
    ids: [Vec<u32>; 2],
    scratch: String,
}

/// A list of strings that keeps their memory when it is cleared.
#[derive(Default)]
pub(super) struct Texts {
    strings: Vec<String>,
    length: usize,
}

impl Texts {
    pub(super) fn as_slice(&self) -> &[String] {
        &self.strings[..self.length]
    }

    fn push(&mut self) -> &mut String {
        if self.length == self.strings.len() {
            self.strings.push(String::new());
        }
        self.length += 1;
        self.strings[self.length - 1].clear();
        &mut self.strings[self.length - 1]
    }

    /// Adds the variants of a template, up to `most` of them.
    fn add(
        &mut self,
        template: &Template,
        most: usize,
        scene: &mut Scene<'_>,
        labels: Option<&Labels>,
    ) -> Result<()> {
        let (mut variant, mut variants) = (0, 1);
        while variant < variants.min(most) {
            let text = self.push();
            variants = template.write(scene, variant, text)?;
            if let Some(labels) = labels {
                let word = labels.word(text)?;
                text.replace_range(.., word);
            }
            variant += 1;
        }
        Ok(())
    }
}

impl Mapper {
    pub(super) fn new(definition: &Definition) -> Result<Self> {
        let Definition { objective, inputs, targets, fields, shorten, .. } = definition;
        let usage = |message: &str, hint: &str| Err(Error::usage(message).with_hint(hint));
        let Some(targets) = targets else {
            return usage(
                "the task has no `targets`",
                "add a template, as in targets = \"{answer}\"",
            );
        };
        match (objective, inputs) {
            (Objective::Seq2Seq, None) => {
                return usage(
                    "the task has no `inputs`",
                    "add a template, as in inputs = \"{question}\"",
                );
            }
            (Objective::SpanCorruption | Objective::PrefixLm, Some(_)) => {
                return usage(
                    "this task makes its inputs from the text",
                    "name the text with --targets-template alone",
                );
            }
            _ => {}
        }
        let each = definition.each.as_deref().unwrap_or("paragraphs.qas");
        let mut wanted = Wanted {
            columns: definition.columns.clone(),
            each: each
                .split('.')
                .filter(|part| !part.is_empty())
                .take(16)
                .map(Into::into)
                .collect(),
            documents: inputs.is_none(),
            verbatim: definition.is_verbatim(),
            speech: definition.speech,
            ..Wanted::default()
        };
        let mut parse = |text: &String| Template::parse(text, fields, &mut wanted);
        let mapper = Self {
            inputs: inputs.as_ref().map(&mut parse).transpose()?,
            targets: parse(targets)?,
            references: definition.references.iter().map(&mut parse).collect::<Result<_>>()?,
            group: definition.group.as_ref().map(&mut parse).transpose()?,
            train_if: definition.train_if.as_ref().map(&mut parse).transpose()?,
            every_target: definition.train_on_every_target,
            labels: Labels::new(&definition.labels)?,
            shorten: shorten.clone(),
            tokenized: definition.tokenized,
            offset: definition.speech.then(|| clip::offset(&mut wanted)).transpose()?,
            wanted,
        };
        mapper.check().map(|()| mapper)
    }

    fn check(&self) -> Result<()> {
        let fields: Vec<_> = self.inputs.iter().flat_map(Template::fields).collect();
        if self.inputs.is_some() && fields.is_empty() || self.wanted.names.is_empty() {
            return Err(Error::usage(
                "the template names no field, so every example would be the same",
            )
            .with_hint("put the field's name in braces, as in 'summarize: {article}'"));
        }
        if self.wanted.names.len() > MAX_FIELDS {
            return Err(Error::usage(format!("the task reads more than {MAX_FIELDS} fields"))
                .with_hint("join some of them beforehand"));
        }
        match &self.shorten {
            Some(field) if !fields.contains(&field.as_str()) => {
                Err(Error::usage(format!("the field to shorten, `{field}`, is not in the inputs"))
                    .with_hint(format!("the inputs template has {}", listed(fields))))
            }
            _ => Ok(()),
        }
    }

    /// The same task over a seqio cache, where the templates have been applied already.
    pub(super) fn for_seqio(definition: &Definition) -> Result<Self> {
        let text = "{targets_pretokenized}".to_owned();
        // The last choice stands for no references, which are then decoded from the targets.
        let references =
            vec!["{answers}".into(), text, "{targets_plaintext}".into(), String::new()];
        Self::new(&Definition {
            objective: definition.objective,
            inputs: definition.inputs.as_ref().map(|_| "{inputs}".into()),
            targets: Some("{targets}".into()),
            // WSC's label and MultiRC's question keep the names that t5 gives them.
            references: ["{references}".into()]
                .into_iter()
                .chain(definition.train_if.clone())
                .collect(),
            group: definition.group.as_ref().map(|_| "{idx.paragraph} {idx.question}".into()),
            fields: [("references".into(), Choices::Many(references))].into(),
            tokenized: true,
            ..Definition::default()
        })
    }

    /// What must be read for a split.
    pub(super) fn wanted(&self, evaluation: bool) -> Wanted {
        let extra: Vec<_> = match evaluation {
            true => self.references.iter().chain(&self.group).collect(),
            false => self.train_if.iter().collect(),
        };
        let templates = self.inputs.iter().chain([&self.targets]).chain(&self.offset).chain(extra);
        Wanted { needs: templates.flat_map(Template::needs).collect(), ..self.wanted.clone() }
    }

    /// Whether an evaluation split reads fields that `train` does not.
    pub(super) fn reads_more_to_evaluate(&self) -> bool {
        !self.references.is_empty() || self.group.is_some()
    }

    pub(super) fn scene<'a>(&'a self, record: &'a Record) -> Scene<'a> {
        Scene { record, names: &self.wanted.names, empty: None, spent: 0 }
    }

    pub(super) fn field(&self, slot: usize) -> &str {
        &self.wanted.names[slot]
    }

    /// Renders a record. It has no targets if the task does not train on it.
    pub(super) fn render(
        &self,
        scene: &mut Scene<'_>,
        evaluation: bool,
        out: &mut Rendered,
    ) -> Result<()> {
        (out.targets.length, out.references.length, out.group) = (0, 0, None);
        if let Some(condition) = self.train_if.as_ref().filter(|_| !evaluation) {
            out.scratch.clear();
            condition.write(scene, 0, &mut out.scratch)?;
            let unclear =
                || Error::new(format!("`{}` is neither true nor false", excerpt(&out.scratch)));
            if !truth(&out.scratch).ok_or_else(|| unclear().with_hint("fix the record"))? {
                return Ok(());
            }
        }
        if self.tokenized {
            for (template, ids) in
                [self.inputs.as_ref(), Some(&self.targets)].into_iter().zip(&mut out.ids)
            {
                template.map(|template| read_ids(template, scene, ids)).transpose()?;
            }
            out.targets.push();
        } else {
            self.render_text(scene, evaluation, out)?;
        }
        if !evaluation {
            return Ok(());
        }
        if self.references.is_empty() && !self.tokenized {
            out.references.add(&self.targets, usize::MAX, scene, self.labels.as_ref())?;
        }
        for template in &self.references {
            out.references.add(template, usize::MAX, scene, self.labels.as_ref())?;
        }
        if self.tokenized && out.references.as_slice() == [""] {
            out.references.length = 0;
        }
        if let Some(group) = &self.group {
            out.scratch.clear();
            group.write(scene, 0, &mut out.scratch)?;
            out.group = Some(xxh3_64(out.scratch.as_bytes()));
        }
        Ok(())
    }

    fn render_text(
        &self,
        scene: &mut Scene<'_>,
        evaluation: bool,
        out: &mut Rendered,
    ) -> Result<()> {
        for template in self.inputs.iter().chain([&self.targets]) {
            if let Some(slot) = template.only_slot(scene.record)
                && matches!(scene.record.value(slot), Value::Integers(items) if items.len() > 1)
            {
                return Err(scene.fault(slot, "a list of numbers").with_hint(
                    "pass --tokenized if they are token ids, or add |join or |first to the field",
                ));
            }
        }
        out.inputs.clear();
        out.audio = self.audio_slot(scene, &mut out.scratch)?;
        if let Some(inputs) = self.inputs.as_ref().filter(|_| out.audio.is_none()) {
            let mut shorten: Option<Range<usize>> = None;
            let variants = inputs.write_marked(scene, 0, &mut out.inputs, |name, range| {
                let allowed = self.shorten.as_ref().is_none_or(|field| field == name);
                if allowed && shorten.as_ref().is_none_or(|longest| range.len() > longest.len()) {
                    shorten = Some(range);
                }
            })?;
            if variants > 1 {
                return Err(Error::new("a field of the inputs is a list")
                    .with_hint("add |join or |first to it in the template"));
            }
            out.shorten = shorten.filter(|range| range.len() < out.inputs.len());
        }
        // A list of documents has no first answer to stand for the rest.
        let every = self.inputs.is_none() || (self.every_target && !evaluation);
        out.targets.add(
            &self.targets,
            if every { usize::MAX } else { 1 },
            scene,
            self.labels.as_ref(),
        )
    }

    /// A hash of what a model is given in a rendered record, which its duplicates share.
    pub(super) fn identity(&self, out: &Rendered, record: &Record) -> u64 {
        xxh3_64(match (self.audio(out, record), &self.inputs) {
            (Some(Audio::File(bytes)), _) => bytes,
            (_, inputs) if self.tokenized => {
                bytemuck::cast_slice(&out.ids[usize::from(inputs.is_none())])
            }
            (_, Some(_)) => out.inputs.as_bytes(),
            (_, None) => out.targets.as_slice().first().map_or(&[], |text| text.as_bytes()),
        })
    }

    /// The inputs and the targets of the example whose rendered target is `target`.
    pub(super) fn contents<'a>(
        &self,
        out: &'a Rendered,
        target: &'a str,
    ) -> (Option<Content<'a>>, Content<'a>) {
        let (inputs, targets) = match self.tokenized {
            true => (Content::Ids(&out.ids[0]), Content::Ids(&out.ids[1])),
            false => (
                Content::Text { text: &out.inputs, shorten: out.shorten.clone() },
                Content::Text { text: target, shorten: None },
            ),
        };
        ((self.inputs.is_some() && !self.wanted.speech).then_some(inputs), targets)
    }
}

fn read_ids(template: &Template, scene: &Scene<'_>, ids: &mut Vec<u32>) -> Result<()> {
    let slot = template.only_slot(scene.record).ok_or_else(|| {
        Error::usage("a template of token ids must be one field and nothing else")
            .with_hint("write it as in --targets-template '{ids}'")
    })?;
    ids.clear();
    match scene.record.value(slot) {
        Value::Integers(items) => scene.record.integers(items).iter().try_for_each(|&id| {
            ids.push(
                id.try_into()
                    .map_err(|_| scene.fault(slot, &format!("not token ids: it has {id}")))?,
            );
            Ok(())
        }),
        Value::Texts(items) if items.is_empty() => Ok(()),
        Value::Null => Err(scene.fault(slot, "null")),
        _ => Err(scene.fault(slot, "not a list of token ids")),
    }
}
