//! The inputs of speech: a path, or a field that holds the file itself.

use super::{Audio, Choices, Mapper, Rendered, Scene, Template};
use crate::source::{Record, Value, Wanted};
use crate::{Error, Result};

impl Mapper {
    /// For speech, the slot that holds the audio file itself, if one does.
    pub(super) fn audio_slot(
        &self,
        scene: &mut Scene<'_>,
        scratch: &mut String,
    ) -> Result<Option<usize>> {
        let Some((inputs, offset)) = self.inputs.as_ref().zip(self.offset.as_ref()) else {
            return Ok(None);
        };
        // NeMo's manifests can name a part of a long file, whose whole would not match the text.
        scratch.clear();
        offset.write(scene, 0, scratch)?;
        if scratch.trim().parse::<f64>().is_ok_and(|offset| offset != 0.0) {
            return Err(Error::new("the record has an `offset`, but tpuft reads whole files")
                .with_hint("cut the recording into a file for each record"));
        }
        Ok(inputs.only_slot(scene.record).filter(|&slot| file_in(scene.record, slot).is_some()))
    }

    /// For speech, what a rendered record has for its audio.
    pub(in crate::task) fn audio<'a>(
        &self,
        out: &'a Rendered,
        record: &'a Record,
    ) -> Option<Audio<'a>> {
        let file = out.audio.and_then(|slot| file_in(record, slot));
        self.wanted.speech.then(|| file.map_or(Audio::Path(out.inputs.trim()), Audio::File))
    }
}

/// A record's `offset`, or 0 if it has none.
pub(super) fn offset(wanted: &mut Wanted) -> Result<Template> {
    let choices = Choices::Many(vec!["{offset}".into(), "0".into()]);
    Template::parse("{offset}", &[("offset".into(), choices)].into(), wanted)
}

/// The bytes of a field that holds a file. A quiet WAV can pass for UTF-8, but no path has a NUL.
fn file_in(record: &Record, slot: usize) -> Option<&[u8]> {
    match record.value(slot) {
        Value::Binary(range) => Some(record.binary(range)),
        Value::Texts(items) if items.len() == 1 => {
            Some(record.text(items.start).as_bytes()).filter(|bytes| bytes.contains(&0))
        }
        _ => None,
    }
}
