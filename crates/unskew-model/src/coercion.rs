//! Spark's implicit casts, which vary with ANSI mode and with the release.
//!
//! Each rule returns `None` for a pair of types that we have not checked against real Spark.

use crate::DataType::{self, *};
use crate::{Column, SparkConf, SparkVersion, conf};

/// The ANSI mode and the Spark release, which together decide the implicit casts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Coercion {
    pub ansi: bool,
    pub version: SparkVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// The `DIV` operator.
    IntegralDivide,
    Remainder,
}

impl Coercion {
    pub fn of(conf: &SparkConf) -> Self {
        Self { ansi: conf.flag(conf::ANSI), version: conf.version }
    }

    pub fn with_other_mode(self) -> Self {
        Self { ansi: !self.ansi, ..self }
    }

    /// Returns the rules for the same ANSI mode on the other side of Spark 4.0. That release changed how a string is
    /// compared with a decimal of scale 0.
    pub fn with_other_release(self) -> Self {
        Self { version: if self.is_spark_4() { SparkVersion(3, 5) } else { SparkVersion(4, 0) }, ..self }
    }

    pub fn is_spark_4(self) -> bool {
        self.version >= SparkVersion(4, 0)
    }

    /// The type in which Spark compares two values.
    pub fn compared_as(self, a: &DataType, b: &DataType) -> Option<DataType> {
        match (a, b) {
            (String, other) | (other, String) if !self.ansi && other.is_atomic() => Some(match other {
                Decimal(_, 0) if self.is_spark_4() => other.clone(),
                Decimal(..) => Double,
                _ => other.clone(),
            }),
            _ => self.wider(a, b),
        }
    }

    /// The common type of `a` and `b`, as Spark picks it for `coalesce`, `CASE`, `IN` and `UNION`.
    pub fn wider(self, a: &DataType, b: &DataType) -> Option<DataType> {
        if a == b {
            return (*a != Unknown).then(|| a.clone());
        }
        self.widen(a, b).or_else(|| self.widen(b, a))
    }

    /// The common type of all the `types`. Without ANSI mode, a string in any position makes the common type a string.
    pub fn widest<'a>(self, types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
        let mut types: Vec<&DataType> = types.into_iter().collect();
        if !self.ansi {
            types.sort_by_key(|data_type| **data_type != String);
        }
        types.into_iter().try_fold(Void, |so_far, next| self.wider(&so_far, next))
    }

    fn widen(self, a: &DataType, b: &DataType) -> Option<DataType> {
        Some(match (a, b) {
            (_, Unknown) => return None,
            (Void, _) => b.clone(),
            _ if a.is_integer() && b.integer_digits() > a.integer_digits() => b.clone(),
            (String, _) if !self.ansi && (b.is_numeric() || b.is_temporal()) => String,
            (String, _) if self.ansi && b.is_integer() => BigInt,
            (String, _) if self.ansi && b.is_numeric() => Double,
            (String, _) if self.ansi && b.is_atomic() => b.clone(),
            (Float, _) if b.is_integer() && !self.ansi => Float,
            (Float | Double, _) if b.is_numeric() => Double,
            (Decimal(..), _) if b.is_integer() => return self.widen(a, &Decimal(b.integer_digits()?, 0)),
            (Decimal(p1, s1), Decimal(p2, s2)) => {
                let scale = *s1.max(s2);
                let precision = (p1 - s1).max(p2 - s2) + scale;
                // Past 38 digits, Spark's releases disagree on whether to drop whole digits or decimal places.
                (precision <= 38).then_some(Decimal(precision, scale))?
            }
            (Date | TimestampNtz, Timestamp) | (Date, TimestampNtz) => b.clone(),
            (Array(a), Array(b)) => Array(Box::new(self.wider(a, b)?)),
            (Struct(a), Struct(b)) if a.len() == b.len() => {
                let field = |(a, b): (&Column, &Column)| {
                    let data_type = self.wider(&a.data_type, &b.data_type).filter(|_| a.name == b.name)?;
                    Some(Column::new(&a.name, data_type))
                };
                Struct(a.iter().zip(b).map(field).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    /// The types to which Spark casts the two operands of numeric arithmetic. The two types are equal, except that
    /// decimals may differ in precision and scale.
    pub fn operands(self, operator: Arithmetic, a: &DataType, b: &DataType) -> Option<[DataType; 2]> {
        let as_number = |operand: &DataType, other: &DataType| match operand {
            String if self.ansi && other.is_numeric() => self.wider(operand, other),
            String if !self.ansi => Some(Double),
            Void => Some(if other.is_numeric() { other.clone() } else { Double }),
            _ => operand.is_numeric().then(|| operand.clone()),
        };
        let (a, b) = (as_number(a, b)?, as_number(b, a)?);
        let as_decimal =
            |number: &DataType| number.integer_digits().map_or(number.clone(), |digits| Decimal(digits, 0));
        let is_exact = !a.is_floating() && !b.is_floating();
        let common = match operator {
            _ if is_exact && !(a.is_integer() && b.is_integer()) => return Some([as_decimal(&a), as_decimal(&b)]),
            Arithmetic::Divide => Double,
            Arithmetic::IntegralDivide => is_exact.then_some(BigInt)?,
            _ => self.wider(&a, &b)?,
        };
        Some([common.clone(), common])
    }
}

impl Arithmetic {
    /// The type of the operation's result, given the operand types that [`Coercion::operands`] returns.
    pub fn result(self, [a, b]: &[DataType; 2]) -> DataType {
        let (&Decimal(p1, s1), &Decimal(p2, s2)) = (a, b) else { return a.clone() };
        let [p1, s1, p2, s2] = [p1, s1, p2, s2].map(i32::from);
        let (whole, scale) = match self {
            Self::Add | Self::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Self::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Self::Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
            Self::Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
            Self::IntegralDivide => return BigInt,
        };
        // Past 38 digits Spark gives up decimal places, down to six.
        let scale = if whole + scale > 38 { (38 - whole).max(scale.min(6)) } else { scale };
        Decimal((whole + scale).min(38) as u8, scale as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEGACY_3: Coercion = Coercion { ansi: false, version: SparkVersion(3, 5) };
    const LEGACY_4: Coercion = Coercion { ansi: false, version: SparkVersion(4, 3) };
    const ANSI: Coercion = Coercion { ansi: true, version: SparkVersion(4, 3) };

    #[test]
    fn keys_are_compared_in_the_type_spark_picks() {
        for (a, b, expected) in [
            ("int", "bigint", ["bigint", "bigint", "bigint"]),
            ("int", "string", ["int", "int", "bigint"]),
            ("decimal(10,2)", "string", ["double", "double", "double"]),
            ("decimal(20,0)", "string", ["double", "decimal(20,0)", "double"]),
            ("int", "float", ["float", "float", "double"]),
            ("decimal(10,2)", "bigint", ["decimal(22,2)"; 3]),
            ("date", "string", ["date"; 3]),
            ("timestamp_ntz", "timestamp", ["timestamp"; 3]),
        ] {
            let (a, b) = (DataType::parse(a), DataType::parse(b));
            for (coercion, expected) in [LEGACY_3, LEGACY_4, ANSI].into_iter().zip(expected) {
                assert_eq!(coercion.compared_as(&a, &b), Some(DataType::parse(expected)));
                assert_eq!(coercion.compared_as(&b, &a), Some(DataType::parse(expected)));
            }
        }
    }

    #[test]
    fn a_decimal_result_gives_up_places_past_38_digits() {
        assert_eq!(Arithmetic::Divide.result(&[Decimal(20, 0), Decimal(5, 0)]), Decimal(26, 6));
        assert_eq!(Arithmetic::Multiply.result(&[Decimal(38, 10), Decimal(38, 10)]), Decimal(38, 6));
    }
}
