//! The `#[measure]` attribute. Use it through `rust-perf-probe`, which documents it.

use proc_macro::{Delimiter, Group, Ident, Literal, Span, TokenStream, TokenTree};

mod futures;

type Failure = (Span, &'static str);

const USAGE: &str = "expected `provider = NAME`, `name = NAME`, `label = TEXT` or `crate = PATH`";

#[derive(Default)]
struct Options {
    as_written: TokenStream,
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
    let tokens: Vec<TokenTree> = stream.clone().into_iter().collect();
    let mut options = Options {
        as_written: stream,
        ..Options::default()
    };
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

/// A call of one of the crate's macros, with the span's provider and name, and then `arguments`.
fn macro_call(
    options: &Options,
    function_name: &str,
    macro_name: &str,
    arguments: &[TokenStream],
) -> TokenStream {
    let crate_name = std::env::var("CARGO_CRATE_NAME").unwrap_or_else(|_| "rust".into());
    let or_name =
        |given: &Option<TokenStream>, name| given.clone().unwrap_or_else(|| bare_name(name));
    let mut inside = joined([
        or_name(&options.provider, &crate_name),
        code(","),
        or_name(&options.name, function_name),
    ]);
    for argument in arguments.iter().filter(|argument| !argument.is_empty()) {
        inside.extend([code(","), argument.clone()]);
    }
    joined([
        crate_path(options),
        code(&format!("::{macro_name}!")),
        group(Delimiter::Parenthesis, inside),
    ])
}

/// Empty if there is none.
fn label_argument(options: &Options) -> TokenStream {
    let with_key = |label| joined([code("label ="), label]);
    options.label.clone().map(with_key).unwrap_or_default()
}

/// The statements of an `async fn`. `signature` begins at its name.
fn timed_async_body(
    options: &Options,
    name: &str,
    signature: &mut [TokenTree],
    body: &Group,
    statements: Vec<TokenTree>,
) -> TokenStream {
    let label = label_argument(options);
    let parameters = futures::take_parameters(signature, !label.is_empty());
    let in_block = |opening| futures::async_block(crate_path(options), opening, body, statements);

    if label.is_empty() || !parameters.has_patterns {
        let (before, block) = in_block(parameters.statements);
        let call = macro_call(options, name, "future", &[block, label]);
        return joined([before, call, code(".await")]);
    }
    // The label may name a pattern's variable, so the span has to start inside the block.
    let key = hidden_name("key");
    let start = macro_call(options, name, "__start_inside", &[key.clone(), label]);
    let (before, block) = in_block(joined([parameters.statements, start, code(";")]));
    let call = macro_call(options, name, "__await_unstarted", &[key, block]);
    joined([before, call])
}

/// The function as it was, with this attribute at `place`.
fn postponed(options: &Options, item: TokenStream, place: usize) -> TokenStream {
    let mut tokens: Vec<TokenTree> = item.into_iter().collect();
    let attribute = joined([
        crate_path(options),
        code("::measure"),
        group(Delimiter::Parenthesis, options.as_written.clone()),
    ]);
    tokens.splice(
        place..place,
        joined([code("#"), group(Delimiter::Bracket, attribute)]),
    );
    tokens.into_iter().collect()
}

/// The function's own code cannot see it.
fn hidden_name(name: &str) -> TokenStream {
    TokenTree::from(Ident::new(name, Span::mixed_site())).into()
}

fn is_word(token: &TokenTree, wanted: &str) -> bool {
    matches!(token, TokenTree::Ident(word) if word.to_string() == wanted)
}

fn crate_path(options: &Options) -> TokenStream {
    options
        .crate_path
        .clone()
        .unwrap_or_else(|| code("::rust_perf_probe"))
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
    let mut tokens: Vec<TokenTree> = item.clone().into_iter().collect();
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
    let statements = inside.split_off(3 * attribute_count);

    // Only the function's own body tells a closure what signature it must have.
    let returns_closure = words
        .windows(4)
        .any(|run| run[..3] == ["-", ">", "impl"] && run[3].starts_with("Fn"));

    let is_async = words[..keyword].iter().any(|word| word == "async") && !returns_closure;
    let returned_block = futures::returned_block(&statements);

    // What #[instrument] logs and captures depends on the parameters and the body as they are written.
    match futures::behind_instrument(&tokens) {
        Some(place) if is_async || returned_block.is_some() => {
            return Ok(postponed(&options, item, place));
        }
        _ => {}
    }
    if is_async {
        let signature = &mut tokens[keyword + 1..];
        inside.extend(timed_async_body(
            &options, name, signature, &body, statements,
        ));
    } else if let Some((boxing, block)) = returned_block {
        let call = macro_call(&options, name, "future", &[block, label_argument(&options)]);
        inside.extend(match boxing {
            Some(path) => joined([path, group(Delimiter::Parenthesis, call)]),
            None => call,
        });
    } else {
        let call = macro_call(&options, name, "span", &[label_argument(&options)]);
        inside.extend(joined([
            code("let"),
            hidden_name("_timer"),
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
