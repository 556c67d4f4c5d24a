//! Makes a future of a function's body that compiles, and drops its arguments, as the body did.

use crate::{code, group, hidden_name, is_punct, is_word, joined};
use proc_macro::{Delimiter, Group, Spacing, TokenStream, TokenTree};

/// The places of the tokens that lie outside any `<` and `>`.
fn outside_angles(tokens: &[TokenTree]) -> impl Iterator<Item = usize> + '_ {
    let mut depth = 0;
    (0..tokens.len()).filter(move |&at| {
        depth += i32::from(is_punct(&tokens[at], '<'));
        depth -= i32::from(is_punct(&tokens[at], '>') && at > 0 && !is_punct(&tokens[at - 1], '-'));
        depth == 0
    })
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

fn with_stream(like: &Group, inside: Vec<TokenTree>) -> TokenTree {
    let mut group = Group::new(like.delimiter(), inside.into_iter().collect());
    group.set_span(like.span());
    group.into()
}

/// Splits `tokens` behind the outer attributes at their start.
fn split_attributes(tokens: &[TokenTree]) -> (&[TokenTree], &[TokenTree]) {
    let count = tokens
        .chunks_exact(2)
        .take_while(|pair| is_punct(&pair[0], '#'))
        .count();
    tokens.split_at(2 * count)
}

/// The last word of an attribute's path, given its `#` and its bracket.
fn attribute_name(attribute: &[TokenTree]) -> String {
    fn last_word(stream: TokenStream) -> Option<String> {
        let mut word = None;
        for token in stream {
            match token {
                TokenTree::Ident(name) => word = Some(name.to_string()),
                TokenTree::Group(path) if path.delimiter() == Delimiter::None => {
                    word = last_word(path.stream());
                }
                _ if is_punct(&token, ':') => {}
                _ => break,
            }
        }
        word
    }
    match attribute {
        [_, TokenTree::Group(bracket)] => last_word(bracket.stream()).unwrap_or_default(),
        _ => String::new(),
    }
}

fn attributes_where(attributes: &[TokenTree], is_wanted: impl Fn(&str) -> bool) -> TokenStream {
    attributes
        .chunks(2)
        .filter(|attribute| is_wanted(&attribute_name(attribute)))
        .flatten()
        .cloned()
        .collect()
}

/// The place behind a function's last `#[instrument]`.
pub fn behind_instrument(function: &[TokenTree]) -> Option<usize> {
    let (attributes, _) = split_attributes(function);
    let is_instrument = |attribute| attribute_name(attribute) == "instrument";
    Some(2 * (attributes.chunks(2).rposition(is_instrument)? + 1))
}

/// Splits a parameter at the first `:` that is no half of a `::`.
fn split_pattern(parameter: &[TokenTree]) -> (&[TokenTree], &[TokenTree]) {
    let mut at = 0;
    loop {
        match &parameter[at..] {
            [TokenTree::Punct(first), second, ..]
                if *first == ':' && first.spacing() == Spacing::Joint && is_punct(second, ':') =>
            {
                at += 2;
            }
            [first, ..] if !is_punct(first, ':') => at += 1,
            _ => return parameter.split_at(at),
        }
    }
}

/// As opposed to `_`, or to the name of a unit struct.
fn is_variable(word: &TokenTree) -> bool {
    let text = word.to_string();
    matches!(word, TokenTree::Ident(_)) && text != "_" && !text.starts_with(char::is_uppercase)
}

/// How the parameters get into the block.
#[derive(Default)]
pub struct Parameters {
    /// They bind each argument again, as the compiler does at the start of an `async fn`.
    pub statements: TokenStream,
    /// Some variables exist only in the block.
    pub has_patterns: bool,
}

impl Parameters {
    fn bind(&mut self, attributes: &TokenStream, pattern: TokenStream, value: &TokenStream) {
        self.statements.extend([
            attributes.clone(),
            code("let"),
            pattern,
            code("="),
            value.clone(),
            code(";"),
        ]);
    }

    /// Gives the parameter as the signature is to have it.
    fn take(&mut self, parameter: &[TokenTree], number: usize, has_label: bool) -> TokenStream {
        let stream = |tokens: &[TokenTree]| tokens.iter().cloned().collect::<TokenStream>();
        let (attributes, rest) = split_attributes(parameter);
        let (pattern, of_type) = split_pattern(rest);
        let conditions = attributes_where(attributes, |name| ["cfg", "cfg_attr"].contains(&name));
        let with_lints = attributes_where(attributes, |name| {
            [
                "cfg", "cfg_attr", "allow", "expect", "warn", "deny", "forbid",
            ]
            .contains(&name)
        });
        let name = match pattern {
            [] => return stream(parameter),
            // It cannot be bound again. Taken whole, it is dropped after the block's variables.
            [.., last] if last.to_string() == "self" => {
                let borrow = joined([code("&"), last.clone().into()]);
                self.bind(&conditions, code("_"), &borrow);
                return stream(parameter);
            }
            [name] if is_variable(name) => Some(name),
            [first, name] if is_word(first, "mut") && is_variable(name) => Some(name),
            _ => None,
        };
        let argument = match name {
            Some(name) => name.clone().into(),
            None => hidden_name(&format!("argument{number}")),
        };

        if name.is_none() {
            // What the pattern leaves unbound stays here, and is dropped right after its variables.
            let whole = joined([code("mut"), argument.clone()]);
            self.bind(&conditions, whole, &argument);
            self.has_patterns |= !matches!(pattern, [only] if is_word(only, "_"));
        }
        self.bind(&with_lints, stream(pattern), &argument);
        // The label, which is outside the block, may be its only use.
        if name.is_some() && has_label {
            let borrow = joined([code("&"), argument.clone()]);
            self.bind(&conditions, code("_"), &borrow);
        }
        let attributes = attributes_where(attributes, |name| name != "expect");
        joined([attributes, argument, stream(of_type)])
    }
}

/// Leaves only plain names in `signature`, which begins at the function's name.
pub fn take_parameters(signature: &mut [TokenTree], has_label: bool) -> Parameters {
    let mut parameters = Parameters::default();
    let place =
        outside_angles(signature).find(|&at| is_group(&signature[at], Delimiter::Parenthesis));
    let (place, list) = match place.map(|at| (at, signature[at].clone())) {
        Some((place, TokenTree::Group(list))) => (place, list),
        _ => return parameters,
    };
    let tokens: Vec<_> = list.stream().into_iter().collect();
    let commas = outside_angles(&tokens).filter(|&at| is_punct(&tokens[at], ','));
    let (mut start, mut kept) = (0, Vec::new());

    for (number, end) in commas.chain([tokens.len()]).enumerate() {
        kept.extend(parameters.take(&tokens[start..end], number, has_label));
        kept.extend(tokens.get(end).cloned());
        start = end + 1;
    }
    signature[place] = with_stream(&list, kept);
    parameters
}

/// The statements that go before the block, and the block. A block has no declared type to convert
/// its results to, so a `return` that never runs, in it and before it, gives it the function's.
pub fn async_block(
    crate_path: TokenStream,
    opening: TokenStream,
    body: &Group,
    statements: Vec<TokenTree>,
) -> (TokenStream, TokenStream) {
    let witness = hidden_name("returns");
    let never = joined([
        code("if false"),
        group(
            Delimiter::Brace,
            joined([code("return"), witness.clone(), code(".value();")]),
        ),
    ]);
    let before = joined([
        code("let"),
        witness,
        code("="),
        crate_path,
        code("::__Returns::NEW;"),
        never.clone(),
    ]);
    // An arm drops the temporaries of the body's last expression, which must go before the arguments.
    let arm = joined([code("() =>"), with_stream(body, statements).into()]);
    let inside = joined([
        never,
        opening,
        code("match ()"),
        group(Delimiter::Brace, arm),
    ]);
    let block = with_stream(body, inside.into_iter().collect());
    (before, joined([code("async move"), block.into()]))
}

fn is_async_block(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [first, .., last] if tokens.len() <= 3 && is_word(first, "async") && is_group(last, Delimiter::Brace))
}

/// For a body that ends in an `async` block, or in `Box::pin` of one, as `#[async_trait]` leaves it:
/// the path of that `pin`, and the body without it.
pub fn returned_block(statements: &[TokenTree]) -> Option<(Option<TokenStream>, TokenStream)> {
    let (last, others) = statements.split_last()?;
    let start = others
        .iter()
        .rposition(|token| is_punct(token, ';') || is_group(token, Delimiter::Brace))
        .map_or(0, |at| at + 1);
    if is_async_block(&statements[start..]) {
        return Some((None, group(Delimiter::Brace, statements.to_vec())));
    }
    let argument = match last {
        TokenTree::Group(argument) => argument,
        _ => return None,
    };
    let block: Vec<_> = argument.stream().into_iter().collect();
    let path: String = others[start..].iter().map(TokenTree::to_string).collect();
    let is_boxing =
        path == "Box::pin" || (path.ends_with("::boxed::Box::pin") && !path.contains('='));
    (is_boxing && is_async_block(&block)).then(|| {
        let path = others[start..].iter().cloned().collect();
        (
            Some(path),
            group(Delimiter::Brace, [&others[..start], &block].concat()),
        )
    })
}
