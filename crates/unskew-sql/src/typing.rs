//! The type that Spark gives an expression. Where we have not checked a rule on Spark, the type is unknown.

use unskew_model::coercion::{Arithmetic, Coercion};
use unskew_model::{Column, DataType, same_name};

use crate::expr::{Call, Interval};
use crate::functions::Returns;
use crate::{Expr, Op};

impl Expr {
    /// The types to which Spark casts the two operands of a sum, a product or the like.
    pub fn arithmetic_types(operator: Arithmetic, [a, b]: [&Self; 2], coercion: Coercion) -> Option<[DataType; 2]> {
        coercion.operands(operator, &a.type_beside(b), &b.type_beside(a))
    }

    /// The type in which Spark compares two expressions.
    pub fn compared_type([a, b]: [&Self; 2], coercion: Coercion) -> Option<DataType> {
        coercion.compared_as(&a.type_beside(b), &b.type_beside(a))
    }

    /// The expression's type as an operand beside `other`. Beside a decimal, an integer literal becomes a decimal of
    /// just as many digits as it has.
    fn type_beside(&self, other: &Self) -> DataType {
        match (self.as_integer(), &other.data_type) {
            (Some(number), DataType::Decimal(..)) if self.data_type != DataType::TinyInt => {
                DataType::Decimal(number.unsigned_abs().to_string().len() as u8, 0)
            }
            _ => self.data_type.clone(),
        }
    }

    /// The `THEN` results of a `CASE`, followed by its `ELSE` result.
    pub fn case_results(&self) -> impl Iterator<Item = &Self> {
        let has_subject = matches!(self.op, Op::Case { has_subject: true });
        self.operands[usize::from(has_subject)..].chunks(2).filter_map(<[Self]>::last)
    }

    /// Infers the expression's type from its operator and the types of its operands.
    pub(crate) fn inferred_type(&self, coercion: Coercion) -> DataType {
        let inferred = match (&self.op, &self.operands[..]) {
            (Op::And | Op::Or | Op::Not | Op::Compare(_) | Op::IsNull { .. } | Op::Is { .. }, _) => {
                Some(DataType::Boolean)
            }
            (Op::Between { .. } | Op::In { .. } | Op::Matches { .. }, _) => Some(DataType::Boolean),
            (Op::Interval(_), _) => Some(DataType::Other("interval".into())),
            (Op::Arithmetic(operator), [a, b]) => arithmetic(*operator, [a, b], coercion),
            (Op::Case { .. }, _) => coercion.widest(self.case_results().map(|result| &result.data_type)),
            (Op::Cast { to, .. }, _) => Some(to.clone()),
            (Op::Field(name), [parent]) => field(&parent.data_type, name),
            (Op::Subscript, [parent, index]) => match (&parent.data_type, index.as_literal()) {
                (DataType::Struct(_), Some(name)) => field(&parent.data_type, name),
                (other, _) => element(other),
            },
            (Op::Call(call), _) => result_of(call, self.arguments(), coercion),
            (Op::Window(_), [call, ..]) => Some(call.data_type.clone()),
            _ => None,
        };
        // A string made from a collated string keeps its collation, and any type that we do not know may be collated.
        let is_foreign = |data_type: &DataType| matches!(data_type, DataType::Other(_) | DataType::Unknown);
        let may_be_collated = |data_type: &DataType| {
            data_type.contains(&|inner| *inner == DataType::String)
                && self.operands.iter().any(|operand| operand.data_type.contains(&is_foreign))
        };
        inferred.filter(|data_type| !may_be_collated(data_type)).unwrap_or(DataType::Unknown)
    }
}

fn arithmetic(operator: Arithmetic, [a, b]: [&Expr; 2], coercion: Coercion) -> Option<DataType> {
    let shifted = |moment: &DataType, interval: &Interval| match (moment, interval) {
        (DataType::Date, Interval::Microseconds(_)) => Some(DataType::Timestamp),
        _ => moment.is_temporal().then(|| moment.clone()),
    };
    let counts_days = |days: &DataType| days.is_integer() && *days != DataType::BigInt;
    match (operator, &a.op, &b.op) {
        (Arithmetic::Add | Arithmetic::Subtract, _, Op::Interval(interval)) => shifted(&a.data_type, interval),
        (Arithmetic::Add, Op::Interval(interval), _) => shifted(&b.data_type, interval),
        (Arithmetic::Add | Arithmetic::Subtract, ..) if a.data_type == DataType::Date && counts_days(&b.data_type) => {
            Some(DataType::Date)
        }
        _ => Some(operator.result(&Expr::arithmetic_types(operator, [a, b], coercion)?)),
    }
}

fn field(parent: &DataType, name: &str) -> Option<DataType> {
    match parent {
        DataType::Struct(fields) => {
            let mut named = fields.iter().filter(|field| same_name(&field.name, name));
            named.next().filter(|_| named.next().is_none()).map(|field| field.data_type.clone())
        }
        DataType::Array(inner) => Some(DataType::Array(Box::new(field(inner, name)?))),
        DataType::Map(_, value) => Some((**value).clone()),
        _ => None,
    }
}

pub(crate) fn element(collection: &DataType) -> Option<DataType> {
    match collection {
        DataType::Array(element) | DataType::Map(_, element) => Some((**element).clone()),
        _ => None,
    }
}

fn result_of(call: &Call, arguments: &[Expr], coercion: Coercion) -> Option<DataType> {
    use DataType::{Array, BigInt, Binary, Decimal, Double};
    let widest = |from: usize| coercion.widest(arguments.iter().skip(from).map(|argument| &argument.data_type));
    let first = || arguments.first().map(|argument| argument.data_type.clone());
    // Numeric functions read a string as a double. An interval stays an interval, so its result type is left unknown.
    let number = || {
        first()
            .map(|data_type| if data_type == DataType::String { Double } else { data_type })
            .filter(DataType::is_numeric)
    };
    if let Some(special) = special_result(call, arguments).filter(|_| !call.has_other_syntax) {
        return Some(special);
    }
    Some(match call.function().filter(|_| !call.has_other_syntax)?.returns {
        Returns::Type(ddl) => DataType::parse(ddl),
        Returns::First => first()?,
        Returns::FirstAsNumber => number()?,
        Returns::TextOrFirst => match first()? {
            Array(_) if call.name == "concat" => widest(0)?,
            Binary if arguments.iter().any(|argument| argument.data_type == DataType::String) => return None,
            Binary if call.name == "concat" && widest(0)? != Binary => return None,
            array @ Array(_) => array,
            Binary => (call.name != "reverse").then_some(Binary)?,
            _ => DataType::String,
        },
        Returns::Widest(from) => widest(from)?,
        Returns::ArrayOfWidest => Array(Box::new(widest(0)?)),
        Returns::Floating if arguments.iter().all(|argument| argument.data_type == DataType::Float) => DataType::Float,
        Returns::Floating => arguments.iter().any(|argument| argument.data_type == Double).then_some(Double)?,
        Returns::Shift => match first()? {
            BigInt => BigInt,
            other => other.is_integer().then_some(DataType::Int)?,
        },
        Returns::Element => element(&first()?)?,
        Returns::Sum => match number()? {
            Decimal(precision, scale) => Decimal((precision + 10).min(38), scale),
            other if other.is_integer() => BigInt,
            _ => Double,
        },
        Returns::Average => match number()? {
            Decimal(precision, scale) => Decimal((precision + 4).min(38), (scale + 4).min(38)),
            _ => Double,
        },
        Returns::Round => rounded(number()?, arguments.get(1).map_or(Some(0), Expr::as_integer)?),
        Returns::Whole if arguments.len() == 1 => match number()? {
            Decimal(precision, 0) => Decimal(precision, 0),
            Decimal(precision, scale) => Decimal((precision - scale + 1).min(38), 0),
            _ => BigInt,
        },
        Returns::Remainder => arithmetic(Arithmetic::Remainder, [arguments.first()?, arguments.get(1)?], coercion)?,
        Returns::Percentile => match (number()?, arguments.get(1).map(|fractions| &fractions.data_type)) {
            (_, Some(Array(_))) => Array(Box::new(Double)),
            _ => Double,
        },
        Returns::Whole | Returns::Unknown => return None,
    })
}

/// The result types of the functions whose rules do not fit [`Returns`].
fn special_result(call: &Call, arguments: &[Expr]) -> Option<DataType> {
    match (&*call.name, arguments) {
        ("named_struct", _) => {
            let field = |pair: &[Expr]| Some(Column::new(pair[0].as_literal()?, pair.get(1)?.data_type.clone()));
            arguments.chunks(2).map(field).collect::<Option<_>>().map(DataType::Struct)
        }
        ("from_json", [_, schema]) if let Some(ddl) = schema.as_literal().filter(|ddl| ddl.starts_with("struct<")) => {
            Some(DataType::parse(ddl)).filter(|parsed| !parsed.contains(&|inner| matches!(inner, DataType::Other(_))))
        }
        ("map_keys", [Expr { data_type: DataType::Map(key, _), .. }]) => Some(DataType::Array(key.clone())),
        ("map_values", [Expr { data_type: DataType::Map(_, value), .. }]) => Some(DataType::Array(value.clone())),
        ("array_repeat", [value, _]) => Some(DataType::Array(Box::new(value.data_type.clone()))),
        ("array_append", [list, value]) if element(&list.data_type)? == value.data_type => Some(list.data_type.clone()),
        ("elt", [_, values @ ..]) if values.iter().any(|value| value.data_type == DataType::String) => {
            Some(DataType::String)
        }
        ("regr_avgx" | "regr_avgy", [y, x])
            if [y, x].iter().all(|argument| argument.data_type.is_integer() || argument.data_type.is_floating()) =>
        {
            Some(DataType::Double)
        }
        ("extract" | "date_part" | "datepart", [field, moment]) if moment.data_type.is_temporal() => {
            let is_whole = !field.as_literal()?.to_lowercase().starts_with('s');
            is_whole.then_some(DataType::Int)
        }
        _ => None,
    }
}

fn rounded(number: DataType, places: i64) -> DataType {
    let DataType::Decimal(precision, scale) = number else { return number };
    let whole = i64::from(precision - scale) + 1;
    if places < 0 {
        return DataType::Decimal(whole.max(1 - places.max(-38)).min(38) as u8, 0);
    }
    let scale = places.min(scale.into());
    DataType::Decimal((whole + scale).min(38) as u8, scale as u8)
}
