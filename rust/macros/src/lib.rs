//! The `#[measure]` attribute. Use it through `rust-perf-probe`, which documents it.

use proc_macro::{Delimiter, Group, Ident, Literal, Span, TokenStream, TokenTree};

type Failure = (Span, &'static str);

const USAGE: &str = "expected `provider = NAME`, `name = NAME`, `label = TEXT` or `crate = PATH`";

#[derive(Default)]
struct Options {
    provider: Option<TokenStream>,
    name: Option<TokenStream>,
    label: Option<TokenStream>,
    crate_path: Option<TokenStream>,
}

#[proc_macro_attribute]
pub fn measure(options: TokenStream, item: TokenStream) -> TokenStream {
    match parse_options(options).and_then(|options| add_timer(options, item.clone())) {
        Ok(function) => function,
        Err(failure) => compile_error(failure).into_iter().chain(item).collect(),
    }
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("the text is valid Rust")
}

fn compile_error((span, message): Failure) -> TokenStream {
    code(&format!("compile_error!({});", Literal::string(message)))
        .into_iter()
        .map(|mut token| {
            token.set_span(span);
            token
        })
        .collect()
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn parse_options(stream: TokenStream) -> Result<Options, Failure> {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    let mut options = Options::default();
    for option in tokens.split(|token| is_punct(token, ',')) {
        let (key, value) = match option {
            [] => continue,
            [key, equals, value @ ..] if is_punct(equals, '=') && !value.is_empty() => (key, value),
            [first, ..] => return Err((first.span(), USAGE)),
        };
        let place = match key.to_string().as_str() {
            "provider" => &mut options.provider,
            "name" => &mut options.name,
            "label" => &mut options.label,
            "crate" => &mut options.crate_path,
            _ => return Err((key.span(), USAGE)),
        };
        *place = Some(value.iter().cloned().collect());
    }
    Ok(options)
}

/// An identifier for the macro to quote, which may therefore be a keyword.
fn bare_name(name: &str) -> TokenStream {
    TokenTree::from(Ident::new(name.trim_start_matches("r#"), Span::call_site())).into()
}

fn group(delimiter: Delimiter, inside: impl IntoIterator<Item = TokenTree>) -> TokenStream {
    TokenTree::from(Group::new(delimiter, inside.into_iter().collect())).into()
}

fn joined<const N: usize>(parts: [TokenStream; N]) -> TokenStream {
    parts.into_iter().collect()
}

/// A call of `future!` if there is a future, and else of `span!`.
fn macro_call(options: Options, function_name: &str, future: Option<TokenStream>) -> TokenStream {
    let crate_name = std::env::var("CARGO_CRATE_NAME").unwrap_or_else(|_| "rust".into());
    let name = code(if future.is_some() {
        "::future!"
    } else {
        "::span!"
    });
    let arguments = joined([
        options.provider.unwrap_or_else(|| bare_name(&crate_name)),
        code(","),
        options.name.unwrap_or_else(|| bare_name(function_name)),
        future
            .map(|future| joined([code(","), future]))
            .unwrap_or_default(),
        options
            .label
            .map(|label| joined([code(", label ="), label]))
            .unwrap_or_default(),
    ]);
    joined([
        options
            .crate_path
            .unwrap_or_else(|| code("::rust_perf_probe")),
        name,
        group(Delimiter::Parenthesis, arguments),
    ])
}

fn is_word(token: &TokenTree, wanted: &str) -> bool {
    matches!(token, TokenTree::Ident(word) if word.to_string() == wanted)
}

fn can_be_a_variables_type(tokens: impl IntoIterator<Item = TokenTree>) -> bool {
    tokens.into_iter().all(|token| match token {
        TokenTree::Group(group) => can_be_a_variables_type(group.stream()),
        _ => !is_word(&token, "impl") && !is_punct(&token, '!'),
    })
}

/// `signature` begins at the function's name. An arrow in its generics is not that of its result.
fn return_type(signature: &[TokenTree]) -> Option<TokenStream> {
    let mut depth = 0;
    for (at, pair) in signature.windows(2).enumerate() {
        if is_word(&pair[1], "where") {
            break;
        } else if is_punct(&pair[1], '<') {
            depth += 1;
        } else if is_punct(&pair[1], '>') && !is_punct(&pair[0], '-') {
            depth -= 1;
        } else if is_punct(&pair[1], '>') && depth == 0 {
            let rest = signature[at + 2..].iter();
            return Some(
                rest.take_while(|token| !is_word(token, "where"))
                    .cloned()
                    .collect(),
            );
        }
    }
    None
}

/// A block has no declared type to convert its results to, so a `return` that never runs gives it one.
fn async_block(signature: &[TokenTree], body: &Group, statements: Vec<TokenTree>) -> TokenStream {
    let first_return = return_type(signature)
        .filter(|tokens| can_be_a_variables_type(tokens.clone()))
        .map(|tokens| {
            let inside = joined([code("let never:"), tokens, code("= loop {}; return never;")]);
            joined([
                code("#[allow(unreachable_code, unused_variables, clippy::all, clippy::pedantic)] if false"),
                group(Delimiter::Brace, inside),
            ])
        });
    let mut block = Group::new(
        Delimiter::Brace,
        first_return
            .into_iter()
            .flatten()
            .chain(statements)
            .collect(),
    );
    block.set_span(body.span());
    joined([code("async move"), TokenTree::from(block).into()])
}

/// `#[async_trait]` has run before us, and has left only `Box::pin(async move { ... })`.
fn boxed_future(statements: &[TokenTree]) -> Option<TokenStream> {
    let [path @ .., TokenTree::Group(argument)] = statements else {
        return None;
    };
    let path: String = path.iter().map(TokenTree::to_string).collect();
    let is_async = is_word(&argument.stream().into_iter().next()?, "async");
    (path == "Box::pin" && is_async).then(|| argument.stream())
}

/// A body that came through a `macro_rules!` fragment is wrapped in an invisible group.
fn braced_body(token: &TokenTree) -> Option<Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.clone()),
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            braced_body(&group.stream().into_iter().last()?)
        }
        _ => None,
    }
}

fn add_timer(options: Options, item: TokenStream) -> Result<TokenStream, Failure> {
    let misplaced = (
        Span::call_site(),
        "#[measure] goes on a function with a body",
    );
    let mut tokens: Vec<TokenTree> = item.into_iter().collect();
    let body = tokens
        .pop()
        .as_ref()
        .and_then(braced_body)
        .ok_or(misplaced)?;
    let words: Vec<String> = tokens.iter().map(TokenTree::to_string).collect();
    let keyword = words
        .iter()
        .position(|word| word == "fn")
        .ok_or(misplaced)?;
    let name = words.get(keyword + 1).ok_or(misplaced)?;
    if !name.starts_with(|first: char| first.is_alphabetic() || first == '_') {
        return Err(misplaced);
    }
    if words[..keyword].iter().any(|word| word == "const") {
        return Err((Span::call_site(), "a `const fn` cannot be measured"));
    }

    // Inner attributes, each `#`, `!` and a bracket, must stay first.
    let mut inside: Vec<TokenTree> = body.stream().into_iter().collect();
    let attribute_count = inside
        .chunks_exact(3)
        .take_while(|chunk| is_punct(&chunk[0], '#') && is_punct(&chunk[1], '!'))
        .count();
    let mut statements = inside.split_off(3 * attribute_count);

    if words[..keyword].iter().any(|word| word == "async") {
        let block = async_block(&tokens[keyword + 1..], &body, statements);
        inside.extend(joined([
            macro_call(options, name, Some(block)),
            code(".await"),
        ]));
    } else if let Some(future) = boxed_future(&statements) {
        statements.pop();
        inside.extend(statements);
        inside.extend(group(
            Delimiter::Parenthesis,
            macro_call(options, name, Some(future)),
        ));
    } else {
        let timer = TokenTree::from(Ident::new("_timer", Span::mixed_site()));
        let call = macro_call(options, name, None);
        inside.extend(joined([
            code("let"),
            timer.into(),
            code("="),
            call,
            code(";"),
        ]));
        inside.extend(statements);
    }

    let mut timed = Group::new(Delimiter::Brace, inside.into_iter().collect());
    timed.set_span(body.span());
    tokens.push(timed.into());
    Ok(tokens.into_iter().collect())
}
