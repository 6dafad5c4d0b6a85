//! Modules made from the PTX in `kernels.ptx`.

const SOURCE: &str = include_str!("kernels.ptx");
/// The start of the line in `kernels.ptx` from which the text is repeated for each kernel.
const REPEATED_FROM: &str = "// Everything below";

fn module(names: impl Iterator<Item = String>, filler: impl Fn(usize) -> String) -> Vec<u8> {
    let (head, kernel) = SOURCE.split_at(SOURCE.find(REPEATED_FROM).unwrap_or(0));
    let kernels =
        names.enumerate().map(|(index, name)| kernel.replace("NAME", &name).replace("// FILLER", &filler(index)));
    (kernels.fold(head.to_owned(), |text, kernel| text + &kernel) + "\0").into_bytes()
}

/// The kernels that the scenarios launch, as a C string.
pub fn kernels(names: &[&str]) -> Vec<u8> {
    module(names.iter().map(|name| name.to_string()), |_| String::new())
}

/// A library of long kernels, all different, that takes a while to compile.
pub fn library(kernels: usize) -> Vec<u8> {
    let line =
        |constant: usize| format!("sin.approx.f32 %x, %x; fma.rn.f32 %x, %x, %x, 0f3F{:06X};\n", constant & 0x7f_ffff);
    let filler = |index: usize| (0..300).map(|place| line(300 * index + place)).collect();
    module((0..kernels).map(|index| format!("library_{index}")), filler)
}
