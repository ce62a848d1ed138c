//! The rows of the Star Schema Benchmark (O'Neil, O'Neil and Chen), with its columns, cardinalities and value
//! ranges. The random numbers are our own, so answers differ from those on dbgen's data.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringViewArray};
use arrow::error::ArrowError;
use chrono::{Datelike, Days, NaiveDate};

const REGIONS: [(&str, [&str; 5]); 5] = [
    ("AFRICA", ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"]),
    ("AMERICA", ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"]),
    ("ASIA", ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"]),
    ("EUROPE", ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"]),
    ("MIDDLE EAST", ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"]),
];
const COLORS: &str = "almond antique aquamarine azure beige bisque black blanched blue blush brown burlywood burnished chartreuse \
    chiffon chocolate coral cornflower cornsilk cream cyan dark deep dim dodger drab firebrick floral forest frosted gainsboro ghost \
    goldenrod green grey honeydew hot indian ivory khaki lace lavender lawn lemon light lime linen magenta maroon medium metallic \
    midnight mint misty moccasin navajo navy olive orange orchid pale papaya peach peru pink plum powder puff purple red rose rosy \
    royal saddle salmon sandy seashell sienna sky slate smoke snow spring steel tan thistle tomato turquoise violet wheat white yellow";
/// 1992 to 1998. Orders end 151 days before that does.
const DAYS: u64 = 2557;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    LineOrder,
    Dates,
    Customer,
    Supplier,
    Part,
}

/// A number below `limit` that depends only on `row` and on what it is for.
fn draw(row: u64, purpose: u64, limit: u64) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let mixed = mix(
        mix((row << 8 | purpose).wrapping_mul(0x9E37_79B9_7F4A_7C15), 30, 0xBF58_476D_1CE4_E5B9),
        27,
        0x94D0_49BB_1331_11EB,
    );
    ((u128::from(mixed) * u128::from(limit)) >> 64) as u64
}

fn pick<T: Copy>(row: u64, purpose: u64, choices: &[T]) -> T {
    choices[draw(row, purpose, choices.len() as u64) as usize]
}

fn date(day: u64) -> NaiveDate {
    NaiveDate::from_ymd_opt(1992, 1, 1).unwrap_or_default() + Days::new(day)
}

fn date_key(day: u64) -> u64 {
    let date = date(day);
    date.year() as u64 * 10_000 + u64::from(date.month() * 100 + date.day())
}

/// Builds columns from a list of row numbers.
struct Columns(Vec<u64>, Vec<(String, ArrayRef)>);

impl Columns {
    fn int(&mut self, name: &str, value: impl Fn(u64) -> u64) -> &mut Self {
        self.1.push((name.into(), Arc::new(Int32Array::from_iter_values(self.0.iter().map(|&row| value(row) as i32)))));
        self
    }

    fn long(&mut self, name: &str, value: impl Fn(u64) -> u64) -> &mut Self {
        self.1.push((name.into(), Arc::new(Int64Array::from_iter_values(self.0.iter().map(|&row| value(row) as i64)))));
        self
    }

    fn text<T: AsRef<str>>(&mut self, name: &str, value: impl Fn(u64) -> T) -> &mut Self {
        self.1.push((name.into(), Arc::new(StringViewArray::from_iter_values(self.0.iter().map(|&row| value(row))))));
        self
    }

    /// What customers and suppliers have in common. Neighbouring keys get different cities, and all cities are used.
    fn party(&mut self, prefix: &str, title: &str, seed: u64) -> &mut Self {
        const LETTERS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ, ";
        let city = |row: u64| ((row * 71 + draw(row / 250, seed, 250)) % 250) as usize;
        let nation = |row| REGIONS[city(row) % 5].1[city(row) / 5 % 5];
        let address = |row| {
            String::from_iter(
                (0..6 + draw(row, seed + 1, 19)).map(|at| char::from(pick(row * 32 + at, seed + 2, LETTERS))),
            )
        };
        let phone = |row| {
            format!(
                "{}-{}-{}-{}",
                10 + city(row) % 25,
                100 + draw(row, seed + 3, 900),
                100 + draw(row, seed + 4, 900),
                1000 + draw(row, seed + 5, 9000)
            )
        };
        self.text(&format!("{prefix}_name"), |row| format!("{title}#{:09}", row + 1))
            .text(&format!("{prefix}_address"), address)
            .text(&format!("{prefix}_city"), |row| format!("{:9.9}{}", nation(row), city(row) / 25))
            .text(&format!("{prefix}_nation"), nation)
            .text(&format!("{prefix}_region"), |row| REGIONS[city(row) % 5].0)
            .text(&format!("{prefix}_phone"), phone)
    }
}

impl Kind {
    /// The number of orders for lineorder, which have four lines on average, and of rows for the others.
    pub fn units(self, scale: f64) -> u64 {
        match self {
            Self::LineOrder => (1_500_000.0 * scale) as u64,
            Self::Dates => DAYS,
            Self::Customer => ((30_000.0 * scale) as u64).max(250),
            Self::Supplier => ((2000.0 * scale) as u64).max(250),
            Self::Part => (200_000.0 * if scale < 1.0 { scale } else { (1.0 + scale.log2()).floor() }) as u64,
        }
    }

    pub fn rows(self, scale: f64, units: Range<u64>) -> Result<RecordBatch, ArrowError> {
        // A line's number is its order's times eight, plus its place in the order.
        let lines = |order: u64| (0..=draw(order, 0, 7)).map(move |line| order * 8 + line);
        let mut columns = Columns(
            if self == Self::LineOrder { units.flat_map(lines).collect() } else { units.collect() },
            Vec::new(),
        );
        match self {
            Self::LineOrder => {
                let (customers, suppliers, parts) =
                    (Self::Customer.units(scale), Self::Supplier.units(scale), Self::Part.units(scale));
                let (part, quantity, ordered) =
                    (|row| 1 + draw(row, 1, parts), |row| 1 + draw(row, 2, 50), |row| draw(row / 8, 3, DAYS - 151));
                let price = |row| 90_000 + part(row) / 10 % 20_001 + 100 * (part(row) % 1000);
                let (discount, tax) = (|row| draw(row, 4, 11), |row| draw(row, 5, 9));
                let revenue = |row| quantity(row) * price(row) * (100 - discount(row)) / 100;
                // As in the benchmark, a third of the customers never order.
                let customer = |row: u64| 1 + draw(row / 8, 6, customers / 3 * 2) * 3 / 2;
                columns
                    .long("lo_orderkey", |row| row / 64 * 32 + row / 8 % 8 + 1)
                    .int("lo_linenumber", |row| row % 8 + 1)
                    .int("lo_custkey", customer)
                    .int("lo_partkey", part)
                    .int("lo_suppkey", |row| 1 + draw(row, 7, suppliers))
                    .int("lo_orderdate", |row| date_key(ordered(row)))
                    .text("lo_orderpriority", |row| {
                        pick(row / 8, 8, &["1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECI", "5-LOW"])
                    })
                    .text("lo_shippriority", |_| "0")
                    .int("lo_quantity", quantity)
                    .int("lo_extendedprice", |row| quantity(row) * price(row))
                    .int("lo_ordtotalprice", |row| {
                        lines(row / 8).map(|line| revenue(line) * (100 + tax(line)) / 100).sum()
                    })
                    .int("lo_discount", discount)
                    .int("lo_revenue", revenue)
                    .int("lo_supplycost", |row| price(row) * 6 / 10)
                    .int("lo_tax", tax)
                    .int("lo_commitdate", |row| date_key(ordered(row) + 30 + draw(row, 9, 61)))
                    .text("lo_shipmode", |row| {
                        pick(row, 10, &["REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB"])
                    })
            }
            Self::Dates => {
                let spelled = |pattern: &'static str| move |day| date(day).format(pattern).to_string();
                let weekday = |day| u64::from(date(day).weekday().number_from_sunday());
                let seasons = [
                    "Winter",
                    "Winter",
                    "Winter",
                    "Spring",
                    "Summer",
                    "Summer",
                    "Summer",
                    "Summer",
                    "Fall",
                    "Fall",
                    "Christmas",
                    "Christmas",
                ];
                columns
                    .int("d_datekey", date_key)
                    .text("d_date", spelled("%B %-d, %Y"))
                    .text("d_dayofweek", spelled("%A"))
                    .text("d_month", spelled("%B"))
                    .int("d_year", |day| date_key(day) / 10_000)
                    .int("d_yearmonthnum", |day| date_key(day) / 100)
                    .text("d_yearmonth", spelled("%b%Y"))
                    .int("d_daynuminweek", weekday)
                    .int("d_daynuminmonth", |day| date_key(day) % 100)
                    .int("d_daynuminyear", |day| date(day).ordinal().into())
                    .int("d_monthnuminyear", |day| date(day).month().into())
                    .int("d_weeknuminyear", |day| (date(day).ordinal() / 7 + 1).into())
                    .text("d_sellingseason", |day| seasons[date(day).month0() as usize])
                    .int("d_lastdayinweekfl", |day| (weekday(day) == 7).into())
                    .int("d_lastdayinmonthfl", |day| (date(day + 1).day() == 1).into())
                    .int("d_holidayfl", |day| {
                        [101, 220, 420, 520, 720, 820, 920, 1020, 1120, 1224].contains(&(date_key(day) % 10_000)).into()
                    })
                    .int("d_weekdayfl", |day| (2..=6).contains(&weekday(day)).into())
            }
            Self::Customer => {
                columns.int("c_custkey", |row| row + 1).party("c", "Customer", 20).text("c_mktsegment", |row| {
                    pick(row, 11, &["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"])
                })
            }
            Self::Supplier => columns.int("s_suppkey", |row| row + 1).party("s", "Supplier", 30),
            Self::Part => {
                let colors: Vec<&str> = COLORS.split_whitespace().collect();
                let words = |row, first: u64, lists: &[&str]| {
                    Vec::from_iter(
                        (first..).zip(lists).map(|(at, list)| pick(row, at, &Vec::from_iter(list.split(' ')))),
                    )
                    .join(" ")
                };
                let (maker, category) = (|row| 1 + draw(row, 40, 5), |row| 1 + draw(row, 41, 5));
                columns
                    .int("p_partkey", |row| row + 1)
                    .text("p_name", |row| format!("{} {}", pick(row, 42, &colors), pick(row, 43, &colors)))
                    .text("p_mfgr", |row| format!("MFGR#{}", maker(row)))
                    .text("p_category", |row| format!("MFGR#{}{}", maker(row), category(row)))
                    .text("p_brand1", |row| format!("MFGR#{}{}{}", maker(row), category(row), 1 + draw(row, 44, 40)))
                    .text("p_color", |row| pick(row, 45, &colors))
                    .text("p_type", |row| {
                        words(
                            row,
                            46,
                            &[
                                "STANDARD SMALL MEDIUM LARGE ECONOMY PROMO",
                                "ANODIZED BURNISHED PLATED POLISHED BRUSHED",
                                "TIN NICKEL BRASS STEEL COPPER",
                            ],
                        )
                    })
                    .int("p_size", |row| 1 + draw(row, 49, 50))
                    .text("p_container", |row| {
                        words(row, 50, &["SM LG MED JUMBO WRAP", "CASE BOX BAG JAR PKG PACK CAN DRUM"])
                    })
            }
        };
        RecordBatch::try_from_iter(columns.1)
    }
}
