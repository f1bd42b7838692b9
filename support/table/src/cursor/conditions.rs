//! Turns ranges of a cursor's values into SQL conditions.

use tidemark_protocol::cursor::{Bound, Cursor, Ranges};

/// On which side of a value a range starts or ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// A range that starts here includes the value, and one that ends here does not.
    Before,
    /// A range that ends here includes the value, and one that starts here does not.
    After,
}

/// The SQL that a dialect builds the conditions on one cursor from.
pub struct RangeSql<'a> {
    /// The cursor's value.
    pub expression: &'a str,
    /// The condition to use where a range has no lower bound, if some low values count as NULL and must be
    /// left out.
    pub lowest: Option<&'a str>,
    /// The condition for a range with neither bound.
    pub any_value: &'a str,
}

impl RangeSql<'_> {
    /// One condition for each range, in order. NULL is left to the caller.
    ///
    /// `literal` writes a bound's value as SQL. If the column's type cannot hold the value, `literal` returns
    /// the nearest value that it can hold, and the side of that value on which the bound lies.
    pub fn conditions(
        &self,
        ranges: &Ranges,
        literal: impl Fn(&Cursor, Side) -> (String, Side),
    ) -> Vec<String> {
        let compare = |bound: &Bound, if_before: &str, if_after: &str| {
            let (value, side) = match bound {
                Bound::Before(value) => literal(value, Side::Before),
                Bound::After(value) => literal(value, Side::After),
                Bound::Start | Bound::AfterNull | Bound::End => return None,
            };
            let operator = if side == Side::Before { if_before } else { if_after };
            Some(format!("{} {operator} {value}", self.expression))
        };
        let values = ranges.intersection(&Ranges::between(Bound::AfterNull, Bound::End));
        let mut conditions = Vec::new();
        for (from, to) in values.as_slice() {
            let lower = compare(from, ">=", ">").or(self.lowest.map(str::to_owned));
            conditions.push(match (lower, compare(to, "<", "<=")) {
                (Some(lower), Some(upper)) => format!("({lower} AND {upper})"),
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => self.any_value.to_owned(),
            });
        }
        conditions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conditions(lowest: Option<&str>, ranges: &Ranges) -> Vec<String> {
        let sql = RangeSql {
            expression: "c",
            lowest,
            any_value: "any",
        };
        sql.conditions(ranges, |value, side| (value.to_string(), side))
    }

    #[test]
    fn each_bound_is_inclusive_on_its_own_side() {
        let [one, two, three] = [1, 2, 3].map(Cursor::Integer);
        let ranges = Ranges::between(Bound::Start, Bound::After(one))
            .union(&Ranges::between(Bound::Before(two), Bound::Before(three.clone())))
            .union(&Ranges::between(Bound::After(three), Bound::End));
        assert_eq!(
            conditions(None, &ranges),
            ["c <= 1", "(c >= 2 AND c < 3)", "c > 3"]
        );
        assert_eq!(conditions(Some("c > 0"), &ranges)[0], "(c > 0 AND c <= 1)");
    }

    #[test]
    fn null_gets_no_condition() {
        assert_eq!(conditions(None, &Ranges::all()), ["any"]);
        assert!(conditions(None, &Ranges::between(Bound::Start, Bound::AfterNull)).is_empty());
    }
}
