//! Puts a report on an AMD GPU into ROCm's words. The causes are the same, but NVIDIA's tools are of no use there.

use super::json::Report;
use crate::trace::Trace;
use rustc_hash::FxHashSet;

/// A sentence with a word that begins like one of these has no twin, and goes.
#[rustfmt::skip]
const ONLY_NVIDIA: [&str; 11] = [
    "nsys", "nvcc", "nvidia", "Nsight", "cuDNN", "TensorRT", "MPS", "PTX", "CUDA_MODULE", "CUDA_CACHE", "CUDA_DISABLE",
];
/// How a word begins in CUDA and in ROCm. PyTorch keeps `torch.cuda` and its other lower-case names on ROCm.
const TWINS: [(&str, &str); 8] = [
    ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING"),
    ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"),
    ("cudaMallocHost", "hipHostMalloc"),
    ("cudaHostRegister", "hipHostRegister"),
    ("cudaMalloc", "hipMalloc"),
    ("cudaMem", "hipMem"),
    ("cudaStream", "hipStream"),
    ("CUDA", "HIP"),
];

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Each word, with the sign or blank that ends it.
fn words_of(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_inclusive(|c| !is_in_word(c))
        .map(|piece| piece.split_at(piece.trim_end_matches(|c| !is_in_word(c)).len()))
}

struct Translator<'t> {
    /// The words of the trace's own names. They are the user's, so they are never changed, and drop no sentence.
    users_words: FxHashSet<&'t str>,
}

impl Translator<'_> {
    /// A word before an ellipsis is what is left of a name that was cut short.
    fn is_ours(&self, word: &str, ending: &str) -> bool {
        !self.users_words.contains(word) && ending != "…"
    }

    fn text(&self, text: &str) -> String {
        let mut translated = String::new();
        for sentence in text.replace("Nsight Compute", "ROCm Compute Profiler").split_inclusive(". ") {
            let mut ours = words_of(sentence).filter(|(word, ending)| self.is_ours(word, ending));
            if ours.any(|(word, _)| ONLY_NVIDIA.iter().any(|start| word.starts_with(start))) {
                continue;
            }
            for (word, ending) in words_of(sentence) {
                match TWINS.iter().find(|(start, _)| word.starts_with(start) && self.is_ours(word, ending)) {
                    Some((start, twin)) => translated.extend([twin, &word[start.len()..], ending]),
                    None => translated.extend([word, ending]),
                }
            }
        }
        translated.trim_end().to_owned()
    }

    fn all(&self, texts: &mut Vec<String>) {
        *texts = texts.iter().map(|text| self.text(text)).filter(|text| !text.is_empty()).collect();
    }
}

pub fn reword(trace: &Trace, report: &mut Report) {
    let users_words = trace.names.iter().flat_map(|(_, name)| words_of(name)).map(|(word, _)| word).collect();
    let translator = Translator { users_words };
    report.headline = translator.text(&report.headline);
    translator.all(&mut report.summary);
    for finding in report.findings.iter_mut().chain(&mut report.gpu_findings) {
        finding.title = translator.text(&finding.title);
        translator.all(&mut finding.evidence);
        translator.all(&mut finding.advice);
        for fact in &mut finding.facts {
            fact.what = translator.text(&fact.what);
        }
    }
    for part in &mut report.account {
        part.label = translator.text(&part.label);
    }
    for note in &mut report.notes {
        note.text = translator.text(&note.text);
    }
    report.notes.retain(|note| !note.text.is_empty());
}
