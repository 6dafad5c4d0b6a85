//! Which layers TensorRT's builder put on the DLA, and which fell back to the GPU.

use crate::trace::{Builder, Engine};
use rustc_hash::FxHashSet;

/// The builder's warnings that a layer falls back to the GPU: a phrase that identifies each, and the text before and
/// after the layer's name.
const WARNINGS: [(&str, &str, &str); 4] = [
    ("Switching this layer's device type to GPU", "Layer '", "' ("),
    ("falling back to GPU", "but layer ", " is not "),
    ("Switching to GPU for layer ", "Switching to GPU for layer ", "\n"),
    ("Switching this layer's device type to GPU", "", ": "),
];

#[derive(Clone, Copy, PartialEq)]
enum LayerDevice {
    Dla,
    Gpu,
}

#[derive(Default)]
pub struct LayerPlacement {
    /// The device that the previous line was the title of. TensorRT 7 lists all its layers on the next line.
    titled: Option<LayerDevice>,
    has_lists: bool,
    dla_pieces: usize,
    on_gpu: Vec<String>,
    warned_of: Vec<String>,
    /// The lists of a second engine have begun, and are ignored.
    is_later_engine: bool,
}

impl LayerPlacement {
    pub fn take(&mut self, text: &str) -> bool {
        let titled = self.titled.take();
        let title = text.trim_matches(['-', ' ']).to_lowercase();
        if title.starts_with("layers running on dla") {
            self.is_later_engine = self.has_lists;
            self.has_lists = true;
            self.titled = Some(LayerDevice::Dla).filter(|_| title.ends_with(':'));
        } else if title.starts_with("layers running on gpu") {
            self.titled = Some(LayerDevice::Gpu).filter(|_| title.ends_with(':'));
        } else if text.starts_with("[DlaLayer]") {
            self.place(LayerDevice::Dla, &[text]);
        } else if let Some(layer) = text.strip_prefix("[GpuLayer] ") {
            let is_type = |word: &str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
            let name = layer.split_once(": ").filter(|(kind, _)| is_type(kind)).map_or(layer, |(_, name)| name);
            self.place(LayerDevice::Gpu, &[name]);
        } else if let Some(device) = titled {
            let layers: Vec<&str> = text.trim_end_matches(',').split(", ").filter(|name| !name.is_empty()).collect();
            self.place(device, &layers);
        } else if let Some(layer) = warned_of(text) {
            self.warned_of.push(layer.to_owned());
        } else {
            return false;
        }
        true
    }

    fn place(&mut self, device: LayerDevice, layers: &[&str]) {
        match device {
            _ if self.is_later_engine => {}
            LayerDevice::Dla => self.dla_pieces += layers.len(),
            LayerDevice::Gpu => self.on_gpu.extend(layers.iter().map(|layer| layer.to_string())),
        }
    }

    /// Records the placement in `engine`, if the DLA was asked for or used. Every Jetson prints both lists either way.
    pub fn add(self, asks_for_dla: bool, engine: &mut Engine, trace: &mut Builder) {
        if !asks_for_dla && self.dla_pieces == 0 && self.warned_of.is_empty() {
            return;
        }
        engine.dla_pieces = Some(self.dla_pieces).filter(|pieces| self.has_lists || *pieces > 0);
        let layers = if self.on_gpu.is_empty() { self.warned_of } else { self.on_gpu };
        let mut seen = FxHashSet::default();
        engine.fallback_layers =
            layers.iter().map(|layer| trace.name(layer)).filter(|name| seen.insert(*name)).collect();
    }
}

fn warned_of(text: &str) -> Option<&str> {
    WARNINGS.iter().filter(|(warning, ..)| text.contains(warning) && text.contains("DLA")).find_map(
        |(_, before, after)| {
            let rest = text.split_once(before)?.1;
            Some(rest.split(after).next()?.trim_end_matches('.'))
        },
    )
}
