//! The machine and software that a trace comes from. Only what is listed here can reach a report.

use std::collections::{BTreeMap, BTreeSet};

/// A GPU's properties. Zero stands for a figure that the input lacks.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub name: String,
    /// Tells GPUs apart across files. Never shown.
    pub identity: String,
    pub capability: (u32, u32),
    pub sms: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
}

impl Gpu {
    /// The Xavier and most Orins do.
    pub fn may_have_dla(&self) -> bool {
        matches!(self.capability, (7, 2) | (8, 7))
    }

    /// Jetsons have compute capabilities that no other GPU has.
    pub fn is_jetson(&self) -> bool {
        matches!(self.capability, (3, 2) | (5, 3) | (6, 2) | (7, 2) | (8, 7) | (10, 1) | (11, 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Software {
    Python,
    PyTorch,
    TensorFlow,
    TensorRt,
}

impl Software {
    /// The software that a kernel, range, domain, library or command of this name belongs to.
    pub fn named_in(text: &str) -> Option<Self> {
        let any = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        Some(match text {
            _ if any(&["at::native::", "aten::", "libtorch", "pt_autograd"]) => Self::PyTorch,
            _ if any(&["tensorflow::", "libtensorflow", "EigenMetaKernel"]) => Self::TensorFlow,
            _ if any(&["TensorRT", "nvinfer", "ExecutionContext::"]) || text.starts_with("trt_") => Self::TensorRt,
            _ if any(&["PyEval_", "libpython", "bin/python", "GIL Trace"]) || text.starts_with("python") => {
                Self::Python
            }
            _ => return None,
        })
    }

    /// A harmless name that `named_in` takes for this software.
    pub fn mark(self) -> &'static str {
        ["python", "pt_autograd", "libtensorflow", "TensorRT"][self as usize]
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::PyTorch => "PyTorch",
            Self::TensorFlow => "TensorFlow",
            Self::TensorRt => "TensorRT",
        }
    }
}

/// The formats that a trace was read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Nsys,
    Nvprof,
    Reproducer,
    Timestamps,
    Log,
    Tegrastats,
    Summary,
    GpuTrace,
    Trtexec,
}

impl Source {
    pub fn label(self) -> &'static str {
        match self {
            Self::Nsys => "nsys export",
            Self::Nvprof => "nvprof database",
            Self::Reproducer => "reproducer timestamps",
            Self::Timestamps => "own timestamps",
            Self::Log => "log lines",
            Self::Tegrastats => "tegrastats log",
            Self::Summary => "profiler summary",
            Self::GpuTrace => "GPU trace text",
            Self::Trtexec => "trtexec times",
        }
    }
}

#[derive(Debug, Default)]
pub struct Platform {
    pub sources: BTreeSet<Source>,
    pub gpus: BTreeMap<u32, Gpu>,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub profiler: Option<String>,
    pub software: BTreeSet<Software>,
}

impl Platform {
    pub fn uses(&self, software: Software) -> bool {
        self.software.contains(&software)
    }

    /// Python is seen, or a framework that is nearly always driven from it.
    pub fn may_be_python(&self) -> bool {
        [Software::Python, Software::PyTorch, Software::TensorFlow].into_iter().any(|software| self.uses(software))
    }

    pub fn is_jetson(&self) -> bool {
        self.sources.contains(&Source::Tegrastats) || self.gpus.values().any(Gpu::is_jetson)
    }
}

/// `text` if it is a version number and nothing else.
pub fn version(text: &str) -> Option<String> {
    let is_version = (1..=24).contains(&text.len()) && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    is_version.then(|| text.to_owned())
}

/// "12.4" for CUDA's own 12040.
pub fn cuda_version(number: i64) -> Option<String> {
    (number > 0).then(|| format!("{}.{}", number / 1000, number % 1000 / 10))
}
