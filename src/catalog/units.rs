//! A GPU's arithmetic units, by its model. Models of one compute capability differ up to fourfold.

use super::Gpu;

/// Models of one compute capability with the same ratios of rates.
struct Models {
    capability: (u32, u32),
    /// Whole words of the models' names, so that "H20" is not found in "H200".
    names: &'static [&'static str],
    units: Units,
}

const fn models(capability: (u32, u32), names: &'static [&'static str], units: Units) -> Models {
    Models { capability, names, units }
}

/// The GPU models whose rates are known. The comment on each row gives one model's published TFLOP/s in FP32, TF32 and
/// FP16: dense, and accumulated in FP32.
const LISTED: [Models; 15] = [
    // V100: 15.7, none, 125.
    models((7, 0), &["V100", "V100S", "GV100", "TITAN V"], Units::without_tf32(8.0)),
    // T4: 8.1, none, 65.
    models((7, 5), &["T4", "T4G", "Quadro RTX", "TITAN RTX"], Units::without_tf32(8.0)),
    // RTX 2080 Ti: 13.4, none, 53.8.
    models((7, 5), &["GeForce RTX"], Units::without_tf32(4.0)),
    // Turing GPUs that were made without tensor cores.
    models(
        (7, 5),
        &["GTX", "MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000", "CMP 30HX"],
        Units::DOUBLE_FP16,
    ),
    // A100: 19.5, 156, 312.
    models((8, 0), &["A100", "A800", "A30"], Units::with_tf32(8.0)),
    // A40: 37.4, 74.8, 149.7.
    models((8, 6), &["A2", "A10", "A16", "A40", "A4000", "A4500", "A5000", "A5500", "A6000"], Units::with_tf32(2.0)),
    // RTX 3090: 35.6, 35.6, 71.
    models((8, 6), &["GeForce RTX"], Units::with_tf32(1.0)),
    // L40S: 91.6, 183, 362.
    models((8, 9), &["L2", "L4", "L40S", "RTX 6000 Ada"], Units::with_tf32(2.0)),
    // L40: 90.5, 90.5, 181.
    models((8, 9), &["L20", "L40", "GeForce RTX"], Units::with_tf32(1.0)),
    // H100: 66.9, 494.7, 989.4.
    models((9, 0), &["H100", "H200", "H800", "GH200"], Units::with_tf32(7.4)),
    // H20: 44, 74, 148.
    models((9, 0), &["H20"], Units::with_tf32(74.0 / 44.0)),
    // B200: 75 or 80 by the source, 1,100, 2,250.
    models((10, 0), &["B200", "GB200"], Units::with_tf32(14.0)),
    // RTX PRO 6000: 126, 252, 504.
    models((12, 0), &["RTX PRO 6000"], Units::with_tf32(2.0)),
    // The RTX 5090 D is an RTX 5090 whose tensor cores are slowed for export. The first match counts.
    models((12, 0), &["5090 D"], Units::LEAST_FROM_AMPERE),
    // RTX 5090: 104.8, 104.8, 209.5.
    models((12, 0), &["GeForce RTX"], Units::with_tf32(1.0)),
];

/// Peak rates for matrix work, as multiples of the GPU's plain FP32 rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Units {
    /// Whether the rates are the model's own. If not, they are the lowest of any listed GPU of its generation or later.
    pub is_listed: bool,
    pub has_tensor_cores: bool,
    pub tf32: Option<f64>,
    /// The FP16 rate, accumulated in FP32 where there are tensor cores.
    pub half: f64,
    pub has_bf16: bool,
}

/// Whether `phrase` is among the words of `name`.
fn has_words(name: &str, phrase: &str) -> bool {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let wanted: Vec<&str> = phrase.split(' ').collect();
    words.windows(wanted.len()).any(|window| window == wanted)
}

impl Units {
    const DOUBLE_FP16: Self = Self { is_listed: true, has_tensor_cores: false, tf32: None, half: 2.0, has_bf16: false };
    const LEAST_FROM_VOLTA: Self = Self { is_listed: false, ..Self::DOUBLE_FP16 };
    const LEAST_FROM_AMPERE: Self = Self { is_listed: false, ..Self::with_tf32(1.0) };

    const fn without_tf32(half: f64) -> Self {
        Self { has_tensor_cores: true, half, ..Self::DOUBLE_FP16 }
    }

    const fn with_tf32(tf32: f64) -> Self {
        Self { is_listed: true, has_tensor_cores: true, tf32: Some(tf32), half: 2.0 * tf32, has_bf16: true }
    }

    /// A GPU's rates. `None` if it has nothing faster than FP32, or if its generation is not known.
    pub fn of(gpu: &Gpu) -> Option<Self> {
        for models in &LISTED {
            if models.capability == gpu.capability && models.names.iter().any(|name| has_words(&gpu.name, name)) {
                return Some(models.units);
            }
        }
        Some(match gpu.capability {
            // Each of these capabilities is one chip: the TX1 and Nano, the P100, and the TX2.
            (5, 3) | (6, 0) | (6, 2) => Self::DOUBLE_FP16,
            // AGX Xavier: 1.4 TFLOP/s in FP32, and 11 in FP16.
            (7, 2) => Self::without_tf32(8.0),
            // Orin Nano Super: 2.1 TFLOP/s in FP32, and 17 in FP16.
            (8, 7) => Self::with_tf32(4.0),
            (7, _) => Self::LEAST_FROM_VOLTA,
            (8..=12, _) => Self::LEAST_FROM_AMPERE,
            _ => return None,
        })
    }

    /// The lowest rates that a GPU can have if it runs a library kernel of this name. The kernel may be made for an
    /// older architecture than the GPU's.
    pub fn at_least_for(kernel: &str) -> Option<Self> {
        let any = |marks: &[&str]| marks.iter().any(|mark| kernel.contains(mark));
        if any(&["ampere_", "sm80_", "sm86_", "sm89_", "sm90_", "sm100_", "sm120_", "cutlass_80_"]) {
            Some(Self::LEAST_FROM_AMPERE)
        } else if any(&["volta_", "turing_", "sm70_", "sm75_"]) {
            Some(Self::LEAST_FROM_VOLTA)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Units;
    use crate::catalog::Gpu;

    #[test]
    fn no_gpu_gets_a_unit_that_it_lacks() {
        let units = |name, capability| {
            Units::of(&Gpu { capability, ..Gpu::named(name) }).map(|units| (units.has_tensor_cores, units.tf32))
        };
        assert_eq!(units("GeForce GTX TITAN X", (5, 2)), None);
        assert_eq!(units("GeForce GTX 1080", (6, 1)), None);
        assert_eq!(units("NVIDIA Tegra X1", (5, 3)), Some((false, None)));
        assert_eq!(units("NVIDIA GeForce GTX 1660 Ti", (7, 5)), Some((false, None)));
        assert_eq!(units("Tesla T4", (7, 5)), Some((true, None)));
        assert_eq!(units("Xavier", (7, 2)), Some((true, None)));
        assert_eq!(units("NVIDIA GeForce RTX 3090", (8, 6)), Some((true, Some(1.0))));
        assert_eq!(units("NVIDIA T400 4GB", (7, 5)), Some((false, None)));
        assert_eq!(units("AMD GPU", (0, 0)), None);
    }
}
