//! Makes a future of a function's body that compiles, and drops its arguments, as the body did.

use crate::{code, group, hidden_name, is_punct, is_word, joined};
use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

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

/// As opposed to a keyword, a type, a path or a field.
fn is_variable(word: &TokenTree, next: Option<&TokenTree>) -> bool {
    let text = word.to_string();
    matches!(word, TokenTree::Ident(_))
        && !text.starts_with(char::is_uppercase)
        && !["_", "mut", "ref"].contains(&text.as_str())
        && next.map_or(true, |next| is_punct(next, ',') || is_punct(next, '@'))
}

/// Gives the pattern with no `mut`, and appends each variable, with its `mut`, to `variables`.
fn take_variables(pattern: &[TokenTree], variables: &mut Vec<Vec<TokenTree>>) -> Vec<TokenTree> {
    let mut kept: Vec<TokenTree> = Vec::new();
    for (at, token) in pattern.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let inside: Vec<_> = group.stream().into_iter().collect();
            kept.push(with_stream(group, take_variables(&inside, variables)));
            continue;
        }
        if is_variable(token, pattern.get(at + 1)) {
            let is_mutable = match kept.as_slice() {
                [.., before, _] if is_word(before, "ref") || is_punct(before, '&') => false,
                [.., last] => is_word(last, "mut"),
                [] => false,
            };
            let mutable = is_mutable.then(|| kept.pop()).flatten();
            variables.push(mutable.into_iter().chain([token.clone()]).collect());
        }
        kept.push(token.clone());
    }
    kept
}

/// Gives the parameter as the signature is to have it, and appends its statements to `rebindings`.
fn take_parameter(
    parameter: &[TokenTree],
    number: usize,
    has_label: bool,
    rebindings: &mut TokenStream,
) -> Vec<TokenTree> {
    let attribute_count = parameter
        .chunks(2)
        .take_while(|pair| is_punct(&pair[0], '#'))
        .count();
    let (attributes, rest) = parameter.split_at((2 * attribute_count).min(parameter.len()));
    let is_colon = |at: usize| rest.get(at).map_or(false, |token| is_punct(token, ':'));
    let type_at =
        (1..rest.len()).find(|&at| is_colon(at) && !is_colon(at - 1) && !is_colon(at + 1));
    let (pattern, of_type) = rest.split_at(type_at.unwrap_or(rest.len()));
    let mut variables = Vec::new();

    let pattern = match pattern {
        // It cannot be bound again. Taken whole, it is dropped after the block's variables.
        [.., last] if is_word(last, "self") => {
            rebindings.extend(joined([code("let _ = &"), last.clone().into(), code(";")]));
            return parameter.to_vec();
        }
        [only] if is_word(only, "_") => hidden_name(&format!("_argument{number}"))
            .into_iter()
            .collect(),
        _ => pattern.to_vec(),
    };
    let pattern = take_variables(&pattern, &mut variables);
    for variable in variables {
        let name: TokenStream = variable.last().cloned().into_iter().collect();
        let attributes: TokenStream = attributes.iter().cloned().collect();
        let variable = variable.into_iter().collect();
        rebindings.extend([
            attributes.clone(),
            code("let"),
            variable,
            code("="),
            name.clone(),
            code(";"),
        ]);
        // The label, which is outside the block, may be its only use.
        if has_label {
            rebindings.extend([attributes, code("let _ = &"), name, code(";")]);
        }
    }
    [attributes, &pattern, of_type].concat()
}

/// Statements that move the parameters into a block in their order. `signature` begins at the name.
pub fn take_parameters(signature: &mut [TokenTree], has_label: bool) -> TokenStream {
    let mut rebindings = TokenStream::new();
    let place =
        outside_angles(signature).find(|&at| is_group(&signature[at], Delimiter::Parenthesis));
    let (place, list) = match place.map(|at| (at, signature[at].clone())) {
        Some((place, TokenTree::Group(list))) => (place, list),
        _ => return rebindings,
    };
    let tokens: Vec<_> = list.stream().into_iter().collect();
    let commas = outside_angles(&tokens).filter(|&at| is_punct(&tokens[at], ','));
    let (mut start, mut kept) = (0, Vec::new());

    for (number, end) in commas.chain([tokens.len()]).enumerate() {
        kept.extend(take_parameter(
            &tokens[start..end],
            number,
            has_label,
            &mut rebindings,
        ));
        kept.extend(tokens.get(end).cloned());
        start = end + 1;
    }
    signature[place] = with_stream(&list, kept);
    rebindings
}

/// The statements that go before the block, and the block. A block has no declared type to convert
/// its results to, so a `return` that never runs, in it and before it, gives it the function's.
pub fn async_block(
    crate_path: TokenStream,
    rebindings: TokenStream,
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
    let inside = never
        .into_iter()
        .chain(rebindings)
        .chain(statements)
        .collect();
    (
        before,
        joined([code("async move"), with_stream(body, inside).into()]),
    )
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
