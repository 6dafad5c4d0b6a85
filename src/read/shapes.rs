//! The arithmetic that PyTorch's operators stand for, from the shapes that `record_shapes=True` gives them.

/// The dimensions of each of an operator's inputs. An input that is not a tensor has an empty list.
type Sizes = Vec<Vec<f64>>;

/// The floating-point operations of a matrix product or convolution. `sizes` begins with the JSON list of its inputs'
/// sizes, and `values` is the list of the inputs that are no tensors, as text.
pub fn flops(operator: &str, sizes: &str, values: &str) -> Option<f64> {
    let sizes = || serde_json::Deserializer::from_str(sizes).into_iter::<Sizes>().next()?.ok();
    let values = || serde_json::from_str::<Vec<String>>(values).ok();
    let multiply_adds = match operator.strip_prefix("aten::")? {
        "mm" | "bmm" | "_scaled_mm" => product(&sizes()?),
        "addmm" | "baddbmm" | "_addmm_activation" => product(sizes()?.get(1..)?),
        "convolution" => convolution(&sizes()?, &values()?),
        "convolution_backward" => gradients(&sizes()?, &values()?),
        _ => None,
    };
    // A multiply-add counts as two operations.
    Some(2.0 * multiply_adds?).filter(|flops| flops.is_finite() && *flops > 0.0)
}

fn product(sizes: &[Vec<f64>]) -> Option<f64> {
    Some(sizes.first()?.iter().product::<f64>() * sizes.get(1)?.last()?)
}

/// The multiply-adds of a convolution: one for each weight at each position of each image in the batch. `image` is the
/// shape of the output, or of the input for a transposed convolution.
fn over_image(image: &[f64], weights: &[f64]) -> Option<f64> {
    Some(image.first()? * image.get(2..)?.iter().chain(weights).product::<f64>())
}

fn convolution(sizes: &[Vec<f64>], values: &[String]) -> Option<f64> {
    let ([input, weights, ..], [_, _, _, stride, padding, dilation, transposed, ..]) = (sizes, values) else {
        return None;
    };
    let mut image = input.clone();
    if transposed != "True" {
        for (axis, length) in image.iter_mut().skip(2).enumerate() {
            // One number stands for all axes.
            let along = |list: &str| {
                let numbers: Vec<f64> = serde_json::from_str(list).ok()?;
                numbers.get(axis).or(numbers.first()).copied()
            };
            let reach = along(dilation)? * (weights.get(axis + 2)? - 1.0) + 1.0;
            *length = ((*length + 2.0 * along(padding)? - reach) / along(stride)?).floor() + 1.0;
        }
    }
    over_image(&image, weights)
}

/// The gradients of the input and of the weights each cost as much as the convolution.
fn gradients(sizes: &[Vec<f64>], values: &[String]) -> Option<f64> {
    let ([output, input, weights, ..], [.., transposed, _, _, wanted]) = (sizes, values) else { return None };
    let count = wanted.split(',').take(2).filter(|flag| flag.contains("True")).count();
    Some(count as f64 * over_image(if transposed == "True" { input } else { output }, weights)?)
}

#[cfg(test)]
mod tests {
    use super::flops;

    #[test]
    fn products_and_convolutions_are_counted_as_by_hand() {
        assert_eq!(flops("aten::addmm", "[[5], [3, 4], [4, 5], [], []]", ""), Some(120.0));
        assert_eq!(flops("aten::bmm", "[[2, 3, 4], [2, 4, 5]], input_op_ids = [(1,0)]", ""), Some(240.0));
        // ResNet's first layer has an output of 112 by 112.
        let values = r#"["", "", "", "[2, 2]", "[3, 3]", "[1, 1]", "False", "[0, 0]", "1"]"#;
        let forward = 2.0 * 112.0 * 112.0 * 64.0 * 3.0 * 49.0;
        assert_eq!(flops("aten::convolution", "[[1, 3, 224, 224], [64, 3, 7, 7], []]", values), Some(forward));
        let values =
            r#"["", "", "", "[0]", "[2, 2]", "[3, 3]", "[1, 1]", "False", "[0, 0]", "1", "[False, True, False]"]"#;
        let sizes = "[[1, 64, 112, 112], [1, 3, 224, 224], [64, 3, 7, 7]]";
        assert_eq!(flops("aten::convolution_backward", sizes, values), Some(forward));
    }

    #[test]
    fn a_convolution_without_its_stride_is_not_guessed() {
        assert_eq!(flops("aten::convolution", "[[1, 3, 224, 224], [64, 3, 7, 7], []]", ""), None);
    }
}
