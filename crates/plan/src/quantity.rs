//! Kubernetes quantities: parse, add, compare and print, without floating point.

use std::fmt;

use serde_json::Value;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub(crate) nanos: i128,
    prefers_binary: bool,
}

impl Amount {
    pub(crate) fn from_json(value: &Value) -> Option<Amount> {
        match value {
            Value::String(text) => Amount::parse(text),
            Value::Number(number) => Amount::parse(&number.to_string()),
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Amount> {
        let (sign, text) = match text.strip_prefix('-') {
            Some(rest) => (-1, rest),
            None => (1, text.strip_prefix('+').unwrap_or(text)),
        };
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let binary = BINARY.iter().position(|unit| *unit == suffix);
        let power = if let Some(position) = binary {
            digits = digits.checked_mul(1 << (10 * (position + 1)))?;
            9
        } else if let Some(position) = DECIMAL.iter().position(|unit| *unit == suffix) {
            3 * position as i64
        } else {
            9 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)
        } - fraction.len() as i64;
        let scale = 10u128.checked_pow(u32::try_from(power.unsigned_abs()).ok()?)?;
        // Kubernetes rounds away from zero.
        let nanos = if power < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
        Some(Amount { nanos: sign * i128::try_from(nanos).ok()?, prefers_binary: binary.is_some() })
    }

    pub(crate) fn plus(self, other: Amount) -> Amount {
        let prefers_binary = if self.nanos == 0 { other.prefers_binary } else { self.prefers_binary };
        Amount { nanos: self.nanos.saturating_add(other.nanos), prefers_binary }
    }

    pub(crate) fn times(self, count: u32) -> Amount {
        Amount { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }
}

/// Go's canonical form: the largest unit that leaves a whole number.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, step, units) = match self.nanos {
            0 => return f.write_str("0"),
            nanos if self.prefers_binary && nanos % (1024 * NANO) == 0 => {
                (nanos / (1024 * NANO), 1024, &BINARY[..])
            }
            nanos => (nanos, 1000, &DECIMAL[..]),
        };
        let mut unit = 0;
        while number % step == 0 && unit + 1 < units.len() {
            number /= step;
            unit += 1;
        }
        write!(f, "{number}{}", units[unit])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn quantities_print_in_canonical_form() {
        let cases = [
            ("0.5", "500m"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("1000", "1k"),
            ("2e3", "2k"),
            ("+.1", "100m"),
            ("-1500m", "-1500m"),
            ("1E", "1E"),
            ("0.1n", "1n"),
            ("0Gi", "0"),
        ];
        for (text, canonical) in cases {
            assert_eq!(Amount::parse(text).unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn junk_and_overflow_are_refused() {
        for text in ["", "Gi", "1.2.3", "1gb", "1e999999", "1e-2147483648", "--1"] {
            assert!(Amount::parse(text).is_none(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn printing_keeps_the_value(text in r"-?[0-9]{1,9}(\.[0-9]{0,6})?(Ki|Mi|Gi|Ti|n|m|k|G|e-?[0-9])?") {
            let amount = Amount::parse(&text).unwrap();
            prop_assert_eq!(Amount::parse(&amount.to_string()).unwrap().nanos, amount.nanos);
        }
    }
}
