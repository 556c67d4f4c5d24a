//! A small calculator with the scopes `lex`, `parse` and `eval`. `eval` is labelled with the
//! function that it applies.
//!
//! ```text
//! cargo build --release --example interpreter
//! rust_perf -b '*' --by label -- target/release/examples/interpreter 1000
//! ```

use rust_perf_probe::span;

const PROGRAM: &str = "(add (fib 15) (mul (fib 10) (add 1 2)))";

enum Expression {
    Number(u64),
    Call(String, Vec<Expression>),
}

fn lex(source: &str) -> Vec<String> {
    let _timer = span!(vm, lex, source.len());
    let spaced = source.replace('(', " ( ").replace(')', " ) ");
    spaced.split_whitespace().map(String::from).collect()
}

fn parse(tokens: &[String]) -> Result<Expression, String> {
    let _timer = span!(vm, parse, tokens.len());
    parse_next(&mut tokens.iter().map(String::as_str))?.ok_or_else(|| "a stray )".into())
}

/// `None` is a closing parenthesis.
fn parse_next<'a>(
    tokens: &mut impl Iterator<Item = &'a str>,
) -> Result<Option<Expression>, String> {
    match tokens.next().ok_or("the program ends too early")? {
        ")" => Ok(None),
        "(" => {
            let function = tokens.next().ok_or("a call has no function")?;
            let mut arguments = Vec::new();
            while let Some(argument) = parse_next(tokens)? {
                arguments.push(argument);
            }
            Ok(Some(Expression::Call(function.into(), arguments)))
        }
        word => match word.parse() {
            Ok(number) => Ok(Some(Expression::Number(number))),
            Err(_) => Err(format!("{word} is not a number")),
        },
    }
}

fn fib(n: u64) -> u64 {
    if n < 2 {
        n
    } else {
        fib(n - 1) + fib(n - 2)
    }
}

fn eval(expression: &Expression) -> Result<u64, String> {
    let (function, arguments) = match expression {
        Expression::Number(number) => return Ok(*number),
        Expression::Call(function, arguments) => (function, arguments),
    };
    let _timer = span!(vm, eval, label = function);
    let values = arguments.iter().map(eval).collect::<Result<Vec<_>, _>>()?;
    match (function.as_str(), values.as_slice()) {
        ("add", [a, b]) => Ok(a + b),
        ("mul", [a, b]) => Ok(a * b),
        ("fib", [n]) => Ok(fib(*n)),
        _ => Err(format!("cannot call {function} with {values:?}")),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rounds: u64 = std::env::args()
        .nth(1)
        .map_or(Ok(1000), |text| text.parse())?;
    let mut result = 0;
    for _ in 0..rounds {
        result = eval(&parse(&lex(std::hint::black_box(PROGRAM)))?)?;
    }
    println!("{PROGRAM} = {result}");
    Ok(())
}
