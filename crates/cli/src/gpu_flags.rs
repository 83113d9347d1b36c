//! A flag for each of the GPU's settings.

use clap::{Args, builder::BoolishValueParser};
use hotshoe::GpuSettings;

const GPU: &str = "GPU settings (with --backend gpu)";

#[derive(Args)]
pub struct GpuFlags {
    /// Part of the adapter's name; `hotshoe devices` lists them [default: the fastest]
    #[arg(long, help_heading = GPU, value_name = "NAME")]
    device: Option<String>,
    /// The threads that copy weights to the device [default: 2]
    #[arg(long, help_heading = GPU, value_name = "N", allow_negative_numbers = true)]
    upload_threads: Option<i32>,
    /// The threads that compile shaders meanwhile [default: 1]
    #[arg(long, help_heading = GPU, value_name = "N", allow_negative_numbers = true)]
    compile_threads: Option<i32>,
    /// Repack quantized weights in a shader, not on the host [default: true]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    convert_weights_on_gpu: Option<bool>,
    /// Under --benchmark, end loading only when the device has the weights ready [default: true]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    wait_for_weights: Option<bool>,
    /// Give the host's pages back after the upload [default: true]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    release_host_weights: Option<bool>,
    /// Keep one copy of the weights for all contexts [default: true]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    share_weights: Option<bool>,
    /// Leave every result on the device [default: false]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    external_tensors: Option<bool>,
    /// Wait after each submission, for drivers that need it [default: false]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    wait_for_completion: Option<bool>,
    /// Submit in small pieces, so that a desktop stays smooth [default: false]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    low_priority: Option<bool>,
    /// Specialize and tune shaders for the model; false starts sooner [default: true]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    optimize_shaders: Option<bool>,
    /// Leave the choices of tuning out of the program cache [default: false]
    #[arg(long, help_heading = GPU, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    cache_programs_only: Option<bool>,
}

impl GpuFlags {
    pub fn settings(&self) -> GpuSettings {
        let mut settings = GpuSettings::default();
        macro_rules! copy_given {
            ($($name:ident),+) => { $(settings.$name = self.$name.unwrap_or(settings.$name);)+ };
        }
        copy_given!(
            upload_threads,
            compile_threads,
            convert_weights_on_gpu,
            wait_for_weights,
            release_host_weights,
            share_weights,
            external_tensors,
            wait_for_completion,
            low_priority,
            optimize_shaders,
            cache_programs_only
        );
        settings.device = self.device.clone();
        settings
    }
}
