//! WAV files and samples. The other formats, and the match with `transformers`, are in `tests/test_speech*.py`.

use std::f64::consts::TAU;

use hotshoe_audio::{Audio, Signal, Spectrogram, check};
use hotshoe_tensor::{ErrorKind, Result, error};
use proptest::{prelude::*, test_runner::RngSeed};

fn tone(hertz: f64, rate: u32, count: usize) -> Vec<f32> {
    (0..count).map(|index| (0.5 * (TAU * hertz * index as f64 / f64::from(rate)).sin()) as f32).collect()
}

/// With 32-bit floats.
fn wav(interleaved: &[f32], channels: u16, rate: u32) -> Vec<u8> {
    let size = 4 * interleaved.len() as u32;
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let (channels, data) = (u32::from(channels), Vec::from_iter(interleaved.iter().map(|sample| sample.to_bits())));
    let format = words(&[16, 3 | channels << 16, rate, rate.wrapping_mul(4 * channels), (4 * channels) | 32 << 16]);
    [&b"RIFF"[..], &words(&[36 + size]), b"WAVEfmt ", &format, b"data", &words(&[size]), &words(&data)].concat()
}

fn signal(audio: Audio) -> Result<Vec<f32>> {
    let (mut signal, mut samples) = (Signal::open(&check(audio)?)?, Vec::new());
    while signal.read(&mut samples)? {}
    Ok(samples)
}

fn largest_difference(one: &[f32], other: &[f32]) -> f32 {
    assert_eq!(one.len(), other.len());
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).fold(0.0, f32::max)
}

#[test]
fn every_rate_keeps_a_tone_in_place() {
    for rate in [8_000, 11_025, 16_000, 22_050, 44_100, 44_101, 48_000, 192_000] {
        let found = signal(Audio::samples(tone(3000.0, rate, rate as usize * 3), rate)).unwrap();
        assert_eq!(found.len(), 48_000);
        // The tone's sudden ends ring.
        let difference = largest_difference(&found[9000..39_000], &tone(3000.0, 16_000, 48_000)[9000..39_000]);
        assert!(difference < 1e-4, "{rate}: {difference}");
    }
}

#[test]
fn what_is_too_high_is_removed() {
    let found = signal(Audio::samples(tone(8300.0, 44_100, 44_100), 44_100)).unwrap();
    assert!(largest_difference(&found[1000..15_000], &[0.0; 14_000]) < 1e-5);
}

#[test]
fn channels_are_averaged() {
    for channels in [1, 2, 3, 6, 8] {
        let interleaved = Vec::from_iter((0..channels * 100).map(|index| f32::from(index % channels) / 8.0));
        let wanted = vec![f32::from(channels - 1) / 16.0; 100];
        assert_eq!(signal(Audio::encoded(wav(&interleaved, channels, 16_000))).unwrap(), wanted);
        assert_eq!(signal(Audio::interleaved(interleaved, channels.into(), 16_000)).unwrap(), wanted);
    }
}

#[test]
fn a_wav_file_that_was_written_to_a_pipe_is_whole() {
    let samples = tone(440.0, 16_000, 5000);
    for (riff, data) in [(u32::MAX, u32::MAX), (0x7fff_f024, 0x7fff_f000)] {
        let mut bytes = wav(&samples, 1, 16_000);
        bytes[4..8].copy_from_slice(&riff.to_le_bytes());
        bytes[40..44].copy_from_slice(&data.to_le_bytes());
        assert_eq!(signal(Audio::encoded(bytes)).unwrap(), samples);
    }
}

#[test]
fn bad_audio_is_refused_with_its_cause() {
    let (whole, folder) = (wav(&[0.0; 16_000], 1, 16_000), tempfile::tempdir().unwrap());
    let late_nan = [vec![0.0; 24_000], vec![f32::NAN]].concat();
    let cases = [
        (Audio::encoded([]).named("a.wav"), ErrorKind::Malformed, "a.wav: the audio file is empty"),
        (Audio::encoded("plain text\n".repeat(99)), ErrorKind::Malformed, "in no known format"),
        (Audio::encoded(whole[..30].to_vec()), ErrorKind::Malformed, "cut short in its header"),
        (Audio::encoded(whole[..32_044].to_vec()), ErrorKind::Malformed, "0.50 seconds, but its header promises 1.00"),
        (Audio::encoded(wav(&[], 1, 16_000)), ErrorKind::Malformed, "no samples"),
        (Audio::encoded(wav(&[0.0], 1, 7)), ErrorKind::Malformed, "sample rate is 7,"),
        (Audio::encoded(wav(&late_nan, 1, 16_000)), ErrorKind::Malformed, "NaN at 1.50 seconds"),
        (Audio::samples(late_nan, 16_000), ErrorKind::InvalidArgument, "NaN at 1.50 seconds"),
        (Audio::samples(vec![0.0, -8000.0], 16_000), ErrorKind::InvalidArgument, "-8000 at 0.00 seconds"),
        (Audio::samples(Vec::new(), 16_000), ErrorKind::InvalidArgument, "no samples"),
        (Audio::samples(vec![0.0], 0), ErrorKind::InvalidArgument, "sample rate is 0,"),
        (Audio::samples(vec![0.0], u32::MAX), ErrorKind::InvalidArgument, "from 1000 to 384000"),
        (Audio::interleaved(vec![0.0; 3], 2, 16_000), ErrorKind::InvalidArgument, "among 2 channels"),
        (Audio::interleaved(Vec::new(), 0, 16_000), ErrorKind::InvalidArgument, "among 0 channels"),
        (Audio::path(folder.path()), ErrorKind::InvalidArgument, "is a folder"),
        (Audio::path(folder.path().join("none.wav")), ErrorKind::NotFound, "none.wav"),
    ];
    for (audio, kind, cause) in cases {
        let error = signal(audio).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{cause}: {error:?}");
    }
}

/// The values are `WhisperFeatureExtractor`'s for the same samples, at frames and bands `PLACES`.
#[test]
fn features_are_those_of_transformers() {
    const PLACES: [[usize; 2]; 6] = [[0, 0], [1, 40], [20, 53], [49, 70], [50, 79], [2999, 5]];
    let chirp = (0..8000).map(|index| (0.5 * (f64::from(index * index) * 1.9e-4).sin()) as f32);
    let audio = Audio::samples(chirp.collect(), 16_000);
    for (bands, wanted) in [
        (80, [1.22108, -0.65232, 0.67487, -0.07368, 1.16862, -0.65232]),
        (128, [1.14532, -0.60643, -0.60643, -0.22198, 0.28862, -0.60643]),
    ] {
        let mut spectrogram = Spectrogram::new(&audio, bands, 3000, &|| Ok(())).unwrap();
        assert_eq!((spectrogram.duration(), spectrogram.frames()), (0.5, 50));
        let window = spectrogram.window(0).unwrap();
        let found = PLACES.map(|[frame, band]| window[frame * bands + band]);
        assert!(largest_difference(&found, &wanted) < 1e-4, "{found:?}");
        assert_eq!(spectrogram.window(1).unwrap(), [&window[bands..], &vec![0.0; bands]].concat());
    }
}

#[test]
fn a_recording_that_is_read_twice_has_the_same_windows() {
    let spectrogram = |seconds: usize| {
        let mut samples = [tone(440.0, 16_000, 7000), vec![0.0; 9000]].concat().repeat(seconds);
        // The floor of the first window comes from the last.
        samples[seconds * 16_000 - 8000..][..4000].fill(9.0);
        Spectrogram::new(&Audio::samples(samples, 16_000), 80, 3000, &|| Ok(())).unwrap()
    };
    let (mut short, mut long) = (spectrogram(70), spectrogram(670));
    for (one, other) in [(0, 0), (1234, 1234), (3100, 63_100), (6999, 66_999)] {
        assert!(short.window(one).unwrap() == long.window(other).unwrap(), "{other}");
    }
}

#[test]
fn reading_can_be_interrupted() {
    let audio = Audio::samples(vec![0.0; 100], 16_000);
    let error = Spectrogram::new(&audio, 80, 3000, &|| Err(error!(Aborted, "stop"))).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Aborted);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn a_file_gives_what_its_samples_do(count in 1..20_000usize, rate in (10..960u32).prop_map(|rate| rate * 100)) {
        let samples = tone(200.0, rate, count);
        let found = signal(Audio::encoded(wav(&samples, 1, rate))).unwrap();
        prop_assert_eq!(found.len(), (count * 16_000).div_ceil(rate as usize));
        prop_assert_eq!(found, signal(Audio::samples(samples, rate)).unwrap());
    }

    #[test]
    fn a_damaged_header_gives_sound_or_an_error(place in 0..44usize, byte: u8) {
        let mut bytes = wav(&tone(440.0, 16_000, 200), 2, 16_000);
        bytes[place] = byte;
        match signal(Audio::encoded(bytes)) {
            Ok(samples) => prop_assert!(!samples.is_empty() && samples.iter().all(|sample| sample.is_finite())),
            Err(error) => prop_assert!([ErrorKind::Malformed, ErrorKind::Unsupported].contains(&error.kind())),
        }
    }
}
