//! The Jetson boards, as far as a diagnosis or its advice depends on which one it is.

/// A Jetson model. Models that no input tells apart share a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jetson {
    /// The Nano or the TX1.
    Nano,
    Tx2,
    /// The Xavier NX, or a Xavier whose model is not known.
    Xavier,
    AgxXavier,
    /// The Orin Nano or NX, or an Orin whose model is not known.
    Orin,
    AgxOrin,
    Thor,
}

impl Jetson {
    /// The Jetson of a compute capability. No other GPU shares a Jetson's compute capability.
    pub fn with_capability(capability: (u32, u32)) -> Option<Self> {
        Some(match capability {
            (3, 2) | (5, 3) => Self::Nano,
            (6, 2) => Self::Tx2,
            (7, 2) => Self::Xavier,
            (8, 7) => Self::Orin,
            (10, 1) | (11, 0) => Self::Thor,
            _ => return None,
        })
    }

    pub fn capability(self) -> (u32, u32) {
        match self {
            Self::Nano => (5, 3),
            Self::Tx2 => (6, 2),
            Self::Xavier | Self::AgxXavier => (7, 2),
            Self::Orin | Self::AgxOrin => (8, 7),
            Self::Thor => (11, 0),
        }
    }

    /// Whether the board's last JetPack has CUDA 10.2 and TensorRT 8.2. Such a board's memory is not I/O coherent.
    pub fn ends_at_cuda_10(self) -> bool {
        matches!(self, Self::Nano | Self::Tx2)
    }

    /// The top GPU clock of the model's slowest module, industrial modules included. Too low a figure can only hide a
    /// capped clock, never report a false one.
    pub fn least_top_mhz(self) -> f64 {
        match self {
            Self::Nano => 921.0,
            Self::Tx2 | Self::Xavier => 1100.0,
            Self::AgxXavier => 1211.0,
            Self::Orin => 625.0,
            Self::AgxOrin => 930.0,
            Self::Thor => 1530.0,
        }
    }

    /// The temperature from which a board counts as hot. The margin is a guess: a few degrees under where the board
    /// begins to throttle, which is 95.5 °C on a TX2, 99 on an Orin and 109 on Thor.
    pub fn hot_celsius(board: Option<Self>) -> f64 {
        match board {
            Some(Self::Thor) => 103.0,
            Some(Self::Orin | Self::AgxOrin) => 93.0,
            Some(Self::Nano | Self::Tx2) => 90.0,
            Some(Self::Xavier | Self::AgxXavier) | None => 85.0,
        }
    }
}
