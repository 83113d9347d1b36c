//! Audio files, a packet at a time.
//!
//! Symphonia is made for players, which skip what they cannot read. A transcript with a hole in it is a wrong answer,
//! so here a file must hold as much sound as it says.

use std::io::{self, Read, Seek};

use hotshoe_tensor::{Error, Result, bail, ensure, error};
use symphonia::core::{
    codecs::audio::{
        AudioCodecParameters, AudioDecoder,
        well_known::{CODEC_ID_AAC, CODEC_ID_FLAC, CODEC_ID_MP3, CODEC_ID_OPUS},
    },
    errors::Error as Fault,
    formats::{
        FormatId, FormatReader, Track, TrackType,
        well_known::{FORMAT_ID_ADTS, FORMAT_ID_FLAC, FORMAT_ID_WAVE},
    },
    io::{MediaSource, MediaSourceStream},
    units::Duration,
};

use crate::signal::Block;

const FORMATS: &str = "WAV, FLAC, MP3, Ogg Vorbis or M4A (AAC-LC or ALAC)";
/// How other formats start. The probe would search them, and might take some of their bytes for MP3.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"\x1a\x45\xdf\xa3", "WebM or Matroska"),
    (b"\x30\x26\xb2\x75", "WMA"),
    (b"FORM", "AIFF"),
    (b"RF64", "RF64"),
    (b"caff", "CAF"),
    (b"#!AM", "AMR"),
];
/// The seconds by which a file may fall short of its header. Encoders disagree on whether their padding counts.
const SLACK: f64 = 0.15;
/// A WAV file that is written to a pipe cannot know its size, and gives about 2 or 4 GiB.
const PLACEHOLDER_BYTES: u64 = 0x7ff0_0000;
/// The formats that have no mark at their end.
const OPEN_ENDED: [FormatId; 3] = [FORMAT_ID_WAVE, FORMAT_ID_FLAC, FORMAT_ID_ADTS];
/// An AAC decoder's first packet is its own delay.
const AAC_DELAY: usize = 1024;

pub(crate) struct Decoder {
    format: Box<dyn FormatReader>,
    stream: Stream,
}

/// One track. An Ogg file may have several, one after another.
struct Stream {
    track: Track,
    codec: Box<dyn AudioDecoder>,
    /// The samples of a channel that the header promises, if it can be believed.
    promised: Option<u64>,
    decoded: u64,
    rate: u32,
}

impl Decoder {
    pub fn open(mut source: Box<dyn MediaSource>) -> Result<Self> {
        let mut start = Vec::new();
        let read = (&mut source).take(4).read_to_end(&mut start).and_then(|_| source.rewind());
        read.map_err(|cause| explain(cause.into(), "in its header"))?;
        ensure!(!start.is_empty(), Malformed, "the audio file is empty, but must be {FORMATS}");
        if let Some((_, name)) = FOREIGN.iter().find(|(mark, _)| start == *mark) {
            bail!(Unsupported, "the audio is {name}, but must be {FORMATS}");
        }
        without_panic(|| {
            let bytes = MediaSourceStream::new(source, Default::default());
            let probed = symphonia::default::get_probe().probe(
                &Default::default(),
                bytes,
                Default::default(),
                Default::default(),
            );
            let format = probed.map_err(|fault| match fault {
                Fault::Unsupported(why) if why.contains("probe") => {
                    error!(Malformed, "the audio is in no known format; it must be {FORMATS}")
                }
                fault => explain(fault, "in its header"),
            })?;
            Ok(Self { stream: Stream::open(&*format)?, format })
        })
    }

    /// Fills `block` with the next packet, or tells that there is none.
    pub fn read(&mut self, block: &mut Block) -> Result<bool> {
        without_panic(|| self.read_packet(block))
    }

    fn read_packet(&mut self, block: &mut Block) -> Result<bool> {
        // Tags after an MP3 file's sound can look like packets, so a bad one counts only if sound follows or is missing.
        let mut damage = None;
        loop {
            let stream = &mut self.stream;
            let mut packet = match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id == stream.track.id => packet,
                Ok(Some(_)) => continue,
                Ok(None) => return stream.check_whole(damage).map(|()| false),
                Err(Fault::IoError(cause)) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                    stream.check_whole(damage)?;
                    let may_end = OPEN_ENDED.contains(&self.format.format_info().format);
                    ensure!(may_end, Malformed, "the audio is cut short {}", stream.place());
                    return Ok(false);
                }
                Err(Fault::ResetRequired) => {
                    stream.check_whole(damage.take())?;
                    *stream = Stream::open(&*self.format)?;
                    continue;
                }
                Err(fault) => return Err(explain(fault, &stream.place())),
            };
            let codec = stream.codec.codec_params().codec;
            // An MP3 file's length may be a guess, or that of the first of several joined files. Sound is kept past it.
            let end = stream.promised.map(|promised| promised + u64::from(stream.track.padding.unwrap_or(0)));
            if codec == CODEC_ID_MP3 && end.is_none_or(|end| packet.pts.get() >= end as i64) {
                packet.trim_end = Duration::ZERO;
            }
            match stream.codec.decode(&packet) {
                Ok(samples) => {
                    damage.map_or(Ok(()), Err)?;
                    samples.copy_to_vec_interleaved(&mut block.interleaved);
                    (block.channels, block.rate) = (samples.num_planes(), samples.spec().rate());
                    let frames = samples.frames();
                    if codec == CODEC_ID_AAC && stream.decoded == 0 {
                        block.interleaved.drain(..AAC_DELAY.min(frames) * block.channels);
                    }
                    (stream.decoded, stream.rate) = (stream.decoded + frames as u64, block.rate);
                    return Ok(true);
                }
                // A codec does not change in the middle of a stream.
                Err(Fault::Unsupported(why)) if stream.decoded > 0 => {
                    damage = damage.or(Some(explain(Fault::DecodeError(why), &stream.place())));
                }
                Err(fault) => damage = damage.or(Some(explain(fault, &stream.place()))),
            }
        }
    }
}

impl Stream {
    fn open(format: &dyn FormatReader) -> Result<Self> {
        let track = format.default_track(TrackType::Audio);
        let Some((track, parameters)) = track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)))
        else {
            bail!(Unsupported, "the file has no audio track of a known codec; it must be {FORMATS}");
        };
        ensure!(parameters.codec != CODEC_ID_OPUS, Unsupported, "the audio is Opus, but must be {FORMATS}");
        let codec = symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default());
        let codec = codec.map_err(|fault| explain(fault, "in its header"))?;
        let promised = track.num_frames.filter(|&frames| is_credible(frames, format, track, parameters));
        Ok(Self { track: track.clone(), codec, promised, decoded: 0, rate: parameters.sample_rate.unwrap_or(0) })
    }

    /// At its end, where `damage` may have been met.
    fn check_whole(&self, damage: Option<Error>) -> Result<()> {
        let (found, wanted) = (self.seconds(self.decoded), self.seconds(self.promised.unwrap_or(0)));
        let slack = if self.codec.codec_params().codec == CODEC_ID_FLAC { 0.0 } else { SLACK };
        let is_whole = found + slack >= wanted;
        if let Some(damage) = damage.filter(|_| !is_whole || self.decoded == 0 || !self.may_end_in_tags()) {
            return Err(damage);
        }
        ensure!(
            is_whole,
            Malformed,
            "the audio is cut short or damaged: it holds {found:.2} seconds, but its header promises {wanted:.2}"
        );
        Ok(())
    }

    fn may_end_in_tags(&self) -> bool {
        self.codec.codec_params().codec == CODEC_ID_MP3
    }

    fn seconds(&self, samples: u64) -> f64 {
        samples as f64 / f64::from(self.rate.max(1))
    }

    fn place(&self) -> String {
        format!("at {:.2} seconds", self.seconds(self.decoded))
    }
}

/// Whether a track's length of `frames` was stated by its encoder, and is neither estimated nor a placeholder.
fn is_credible(frames: u64, format: &dyn FormatReader, track: &Track, parameters: &AudioCodecParameters) -> bool {
    match format.format_info().format {
        FORMAT_ID_ADTS => false,
        FORMAT_ID_WAVE => {
            let channels = parameters.channels.as_ref().map_or(1, |channels| channels.count()) as u64;
            let bits = parameters.bits_per_coded_sample.or(parameters.bits_per_sample).unwrap_or(32);
            frames.saturating_mul(channels * u64::from(bits)) / 8 < PLACEHOLDER_BYTES
        }
        _ => parameters.codec != CODEC_ID_MP3 || track.padding.is_some(),
    }
}

fn explain(fault: Fault, place: &str) -> Error {
    match fault {
        Fault::Unsupported(why) if why.contains("missing") => {
            error!(Malformed, "the audio is cut short or damaged ({why})")
        }
        Fault::Unsupported(why) if why.contains("aac too complex") => {
            error!(Unsupported, "the audio is HE-AAC or surround AAC, but AAC must be AAC-LC in 1 or 2 channels")
        }
        Fault::Unsupported(why) => error!(Unsupported, "the audio cannot be decoded ({why}); it must be {FORMATS}"),
        Fault::IoError(cause) if cause.raw_os_error().is_some() => error!(Io, "the audio cannot be read: {cause}"),
        Fault::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            error!(Malformed, "the audio is cut short {place}")
        }
        Fault::DecodeError(why) => error!(Malformed, "the audio is damaged {place} ({why})"),
        fault => error!(Malformed, "the audio is damaged {place} ({fault})"),
    }
}

/// The decoders trust some of what a file says.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    hotshoe_tensor::without_panic(work)
        .unwrap_or_else(|_| Err(error!(Malformed, "the audio is damaged in a way that its decoder cannot handle")))
}
