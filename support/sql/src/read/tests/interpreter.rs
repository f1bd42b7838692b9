//! Runs the SQL that the planner writes, on one table of nullable integers. Booleans are 0 and 1.

pub(super) type Value = Option<i64>;

/// A table, or a query's result.
#[derive(Clone, Default)]
pub(super) struct Rows {
    pub(super) names: Vec<String>,
    pub(super) rows: Vec<Vec<Value>>,
}

/// Runs a `SELECT` in which any table's name means `table`. Panics on SQL that it does not know.
pub(super) fn run(sql: &str, table: &Rows) -> Rows {
    let spaced = sql.replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let tokens: Vec<_> = spaced.split_whitespace().collect();
    let mut parser = Parser {
        tokens: &tokens,
        table,
    };
    let result = parser.select();
    assert!(
        parser.tokens.is_empty(),
        "cannot parse {:?} in {sql}",
        parser.tokens
    );
    result
}

enum Expression {
    Constant(Value),
    Column(String),
    /// An operator, a function, `CASE` or `IS`, and its operands.
    Call(String, Vec<Expression>),
}

impl Expression {
    fn evaluate(&self, names: &[String], row: &[Value]) -> Value {
        let (operator, operands) = match self {
            Self::Constant(value) => return *value,
            Self::Column(name) => return row[names.iter().position(|known| known == name).expect(name)],
            Self::Call(operator, operands) => (operator.as_str(), operands),
        };
        let left = operands[0].evaluate(names, row);
        let right = operands[1].evaluate(names, row);
        let is_either = |value| left == Some(value) || right == Some(value);
        let is_true = match operator {
            "CASE" if left == Some(1) => return right,
            "CASE" => return operands.get(2)?.evaluate(names, row),
            "COALESCE" => return left.or(right),
            "MOD" => return Some(left? % right?),
            "+" => return Some(left? + right?),
            "IS" => left == right,
            "IS NOT" => left != right,
            "AND" if is_either(0) => false,
            "OR" if is_either(1) => true,
            "AND" | "OR" => left? & right? == 1,
            "=" => left? == right?,
            "<" => left? < right?,
            "<=" => left? <= right?,
            ">" => left? > right?,
            ">=" => left? >= right?,
            _ => panic!("unknown operator {operator}"),
        };
        Some(is_true.into())
    }
}

struct Parser<'a> {
    tokens: &'a [&'a str],
    table: &'a Rows,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> &'a str {
        self.tokens.split_off_first().expect("more SQL")
    }

    fn accept(&mut self, token: &str) -> bool {
        let is_next = self.tokens.first() == Some(&token);
        if is_next {
            self.next();
        }
        is_next
    }

    fn expect(&mut self, token: &str) {
        assert_eq!(self.next(), token);
    }

    fn select(&mut self) -> Rows {
        self.expect("SELECT");
        let (mut list, mut names) = (Vec::new(), Vec::new());
        while list.is_empty() || self.accept(",") {
            list.push(self.or());
            names.push(if self.accept("AS") { self.next() } else { "" }.to_owned());
        }
        let mut from = self.from();
        if self.accept("WHERE") {
            let condition = self.or();
            from.rows
                .retain(|row| condition.evaluate(&from.names, row) == Some(1));
        }
        if self.accept("ORDER") {
            self.order(&mut from, &list[0]);
        }
        let number_after =
            |parser: &mut Self, word| parser.accept(word).then(|| parser.next().parse().unwrap());
        let limit = number_after(self, "LIMIT").unwrap_or(usize::MAX);
        let offset = number_after(self, "OFFSET").unwrap_or(0);
        let project = |row: &Vec<Value>| {
            list.iter()
                .map(|field| field.evaluate(&from.names, row))
                .collect()
        };
        let rows = from.rows.iter().skip(offset).take(limit).map(project).collect();
        Rows { names, rows }
    }

    fn from(&mut self) -> Rows {
        if !self.accept("FROM") {
            return Rows {
                names: Vec::new(),
                rows: vec![Vec::new()],
            };
        }
        if self.next() != "(" {
            return self.table.clone();
        }
        let rows = self.select();
        self.expect(")");
        self.expect("AS");
        self.next();
        rows
    }

    /// The planner sorts all columns in one direction.
    fn order(&mut self, from: &mut Rows, first_field: &Expression) {
        self.expect("BY");
        let (mut keys, mut is_falling) = (Vec::new(), false);
        while keys.is_empty() || self.accept(",") {
            keys.push(if self.accept("1") {
                None
            } else {
                Some(self.operand())
            });
            is_falling = !self.accept("ASC") && self.accept("DESC");
        }
        from.rows.sort_by_cached_key(|row| {
            Vec::from_iter(
                keys.iter()
                    .map(|key| key.as_ref().unwrap_or(first_field).evaluate(&from.names, row)),
            )
        });
        if is_falling {
            from.rows.reverse();
        }
    }

    fn or(&mut self) -> Expression {
        self.chain("OR", |parser| parser.chain("AND", Self::comparison))
    }

    fn chain(&mut self, operator: &str, operand: fn(&mut Self) -> Expression) -> Expression {
        let mut left = operand(self);
        while self.accept(operator) {
            left = Expression::Call(operator.to_owned(), vec![left, operand(self)]);
        }
        left
    }

    fn comparison(&mut self) -> Expression {
        let left = self.chain("+", Self::operand);
        if !matches!(self.tokens.first(), Some(&("=" | "<" | "<=" | ">" | ">=" | "IS"))) {
            return left;
        }
        let mut operator = self.next().to_owned();
        if self.accept("NOT") {
            operator += " NOT";
        }
        Expression::Call(operator, vec![left, self.operand()])
    }

    fn operand(&mut self) -> Expression {
        match self.next() {
            "(" => {
                let inner = if self.tokens[0] == "SELECT" {
                    Expression::Constant(self.select().rows.first().and_then(|row| row[0]))
                } else {
                    self.or()
                };
                self.expect(")");
                inner
            }
            "CASE" => {
                self.expect("WHEN");
                let condition = self.or();
                self.expect("THEN");
                let mut operands = vec![condition, self.or()];
                if self.accept("ELSE") {
                    operands.push(self.or());
                }
                self.expect("END");
                Expression::Call("CASE".to_owned(), operands)
            }
            function @ ("MOD" | "COALESCE") => {
                self.expect("(");
                let left = self.or();
                self.expect(",");
                let right = self.or();
                self.expect(")");
                Expression::Call(function.to_owned(), vec![left, right])
            }
            "NULL" => Expression::Constant(None),
            "true" => Expression::Constant(Some(1)),
            "false" | "FALSE" => Expression::Constant(Some(0)),
            word => match word.parse() {
                Ok(number) => Expression::Constant(Some(number)),
                Err(_) => Expression::Column(word.to_owned()),
            },
        }
    }
}
