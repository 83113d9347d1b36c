//! `hotshoe devices`.

use clap::Args;
use hotshoe::DeviceInfo;
use serde_json::{Value, json};

use crate::{
    output::{Outcome, write, write_line},
    table::{Align, size, table},
};

#[derive(Args)]
pub struct Devices {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn run(self) -> Outcome {
        let devices = hotshoe::devices();
        if self.json {
            let object = |info: &DeviceInfo| {
                let device = info.device.to_string();
                json!({"device": device, "name": info.name, "memory": info.memory})
            };
            return write_line(Value::from_iter(devices.iter().map(object)));
        }
        let row = |info: DeviceInfo| {
            [info.device.to_string(), info.name, info.memory.map_or("unknown".into(), |bytes| size(bytes.into()))]
        };
        let columns = [("device", Align::Left), ("name", Align::Left), ("memory", Align::Right)];
        write(table(columns, devices.into_iter().map(row)))
    }
}
