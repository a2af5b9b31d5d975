//! Test tables: the example dataset and seeded synthetic datasets.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

pub const PENGUINS: &str = include_str!("../../examples/penguins.csv");
pub const XOR: &str = r#"{"inputs": [[0, 0], [0, 1], [1, 0], [1, 1]], "targets": [0, 1, 1, 0]}"#;

pub fn create_penguin_row() -> Value {
    json!({"island": "Dream", "bill_length_mm": 49.2, "bill_depth_mm": 18.2, "flipper_length_mm": 195, "body_mass_g": 3700, "sex": "male", "year": 2008})
}

pub struct SeededRng(pub Xoshiro256PlusPlus);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Samples a value from −1 to 1, with four decimals.
    pub fn sample_signed_unit(&mut self) -> f64 {
        f64::from(self.0.random_range(-10_000..=10_000)) / 10_000.0
    }

    /// Samples `count` values from −1 to 1, as CSV cells.
    pub fn sample_cells(&mut self, count: usize) -> String {
        (0..count).map(|_| self.sample_signed_unit().to_string()).collect::<Vec<_>>().join(",")
    }

    /// Samples an approximately normal value with mean 0 and variance 1.
    pub fn sample_normal(&mut self) -> f64 {
        (0..12).map(|_| self.sample_signed_unit()).sum::<f64>() / 2.0
    }

    pub fn sample_index_below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn sample_item<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.sample_index_below(items.len())]
    }
}

/// Formats the date `day_index` days after 2020-01-01, in a calendar whose months have 28 days.
pub fn format_day(day_index: usize) -> String {
    format!("{}-{:02}-{:02}", 2020 + day_index / 336, day_index / 28 % 12 + 1, day_index % 28 + 1)
}

pub fn generate_csv(header: &str, row_count: usize, format_row: impl FnMut(usize, &mut SeededRng) -> String) -> String {
    generate_seeded_csv(1, header, row_count, format_row)
}

pub fn generate_seeded_csv(
    seed: u64,
    header: &str,
    row_count: usize,
    mut format_row: impl FnMut(usize, &mut SeededRng) -> String,
) -> String {
    let mut random = SeededRng::new(seed);
    (0..row_count).fold(format!("{header}\n"), |text, row| text + &format_row(row, &mut random) + "\n")
}

/// Generates `row_count` CSV rows. The label `y` indicates whether `a` and `b` have the same sign, and is flipped with
/// probability `noise`. Columns `c` to `f` are independent of `y`.
pub fn generate_quadrants(row_count: usize, noise: f64) -> String {
    generate_csv("a,b,c,d,e,f,y", row_count, |_, random| {
        let [a, b, c, d, e, f] = std::array::from_fn(|_| random.sample_signed_unit());
        let same = (a * b > 0.0) != (random.sample_signed_unit().abs() < noise);
        format!("{a},{b},{c},{d},{e},{f},{}", if same { "same" } else { "differs" })
    })
}

/// Generates `row_count` rows, of which about 1/12 have the class `sick`. The class probability increases with `x`.
pub fn generate_imbalanced_table(row_count: usize) -> String {
    generate_csv("x,z,y", row_count, |_, random| {
        let (x, z) = (random.sample_signed_unit(), random.sample_signed_unit());
        format!(
            "{x},{z},{}",
            if random.sample_signed_unit().abs() < 0.4 * x.max(0.0).powf(1.5) { "sick" } else { "well" }
        )
    })
}

/// Loads the fixture `name` from `tests/fixtures/misread`, which contains parser edge cases.
pub fn load_misread_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/misread/{name}")).unwrap()
}
