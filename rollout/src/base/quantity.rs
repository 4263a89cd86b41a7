//! Kubernetes' quantities, as far as comparing them goes.

use serde_json::Value;

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// The amount that a number or a text such as `1.5Gi` stands for, to twelve digits.
pub fn quantity(value: &Value) -> Option<f64> {
    let of_text = |text: &str| {
        let suffixed =
            SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
        let (number, factor) = suffixed.unwrap_or((text, 1.0));
        Some(number.parse::<f64>().ok()? * factor)
    };
    let amount = value.as_f64().or_else(|| of_text(value.as_str()?))?;
    format!("{amount:.11e}").parse().ok().filter(|amount: &f64| amount.is_finite())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in
            [(json!("1024Mi"), json!("1Gi")), (json!(0.3), json!("300m")), (json!("1e3"), json!("1k"))]
        {
            assert!(quantity(&a).is_some() && quantity(&a) == quantity(&b), "{a} {b}");
        }
        assert!(quantity(&json!("1G")) < quantity(&json!("1Gi")));
        assert_eq!(
            [json!("Gi"), json!("inf"), json!("1gb"), json!(null)].each_ref().map(quantity),
            [None; 4]
        );
    }
}
